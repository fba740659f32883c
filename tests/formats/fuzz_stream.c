/* For libFuzzer: a stream gets a right size and checksum, and is then opened and run. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "opsched_stream.c"

static void on_word(unsigned funct, uint64_t rs1, uint64_t rs2) { assert(funct < 128); }
static void on_write(uint32_t offset, uint32_t value) {}
static void on_poll(uint32_t offset, uint32_t mask, uint32_t value, int awaited) {}
static void on_fence(void) {}

static void put(unsigned char *at, int bytes, uint64_t value) {
  for (; bytes--; value >>= 8) *at++ = value & 255;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  unsigned char *file = memcpy(malloc(size), data, size);
  if (size >= HEADER) put(file + 16, 8, size), put(file + 12, 4, crc32(file + 16, file + size));
  opsched_stream stream;
  if (!opsched_stream_open(&stream, file, size)) {
    const opsched_port port = {on_word, on_write, on_poll, on_fence, NULL};
    opsched_array *arrays = calloc(stream.array_count, sizeof *arrays);
    assert(strlen(stream.device) < 48);
    for (uint32_t n = 0; n < stream.array_count; n++)
      arrays[n] = (opsched_array){(uint64_t)n << 20, opsched_stream_bytes(&stream, n)};
    if (!opsched_stream_start(&stream, arrays, stream.array_count, &port))
      while (opsched_stream_advance(&stream)) continue;
    free(arrays);
  }
  free(file);
  return 0;
}
