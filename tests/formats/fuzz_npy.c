/* For libFuzzer: whatever the .npy reader takes, the writer must give back. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "opsched_npy.c"

static void *read_array(const void *data, size_t size, opsched_npy_header *header, size_t *bytes) {
  FILE *file = fmemopen((void *)data, size, "rb");
  void *values = NULL;
  if (!opsched_npy_read_header(file, header)) {
    *bytes = (size_t)opsched_npy_bytes(header->type, header->rank, header->dims);
    values = *bytes < 1 << 20 ? malloc(*bytes) : NULL;
    if (values && opsched_npy_read_data(file, header, values)) free(values), values = NULL;
  }
  fclose(file);
  return values;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  opsched_npy_header first, second;
  size_t bytes, bytes_again, length;
  char *written;
  void *values = size ? read_array(data, size, &first, &bytes) : NULL;
  if (!values) return 0;
  FILE *file = open_memstream(&written, &length);
  assert(!opsched_npy_write(file, first.type, first.rank, first.dims, values));
  fclose(file);
  void *again = read_array(written, length, &second, &bytes_again);
  assert(again && bytes == bytes_again && first.rank == second.rank);
  assert(!memcmp(values, again, bytes));
  free(values), free(again), free(written);
  return 0;
}
