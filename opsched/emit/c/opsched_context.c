/* Reads a model's weights, and keeps its workspace between calls. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* sched_getaffinity */
#endif
#include "opsched_context.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#endif

static int32_t fail(opsched_context *context, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(context->message, sizeof context->message, format, values);
  va_end(values);
  return 1;
}

static char *allocate(int64_t bytes, int64_t alignment) {
  if (bytes < 0 || (uint64_t)bytes >= SIZE_MAX / 2) return NULL;
  return aligned_alloc((size_t)alignment, (size_t)((bytes / alignment + 1) * alignment));
}

static int32_t usable_cpus(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
#ifdef _SC_NPROCESSORS_ONLN
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  if (online > 0) return (int32_t)online;
#endif
  return 1;
}

static int32_t read_weights(opsched_context *context, const char *path, size_t bytes) {
  if (!path) return bytes ? fail(context, "this module needs the path of its weights") : 0;
  FILE *file = fopen(path, "rb");
  if (!file) return fail(context, "cannot read the weights %s: %s", path, strerror(errno));
  int exact = fread(context->weights, 1, bytes, file) == bytes && fgetc(file) == EOF;
  fclose(file);
  if (exact) return 0;
  return fail(context, "%s does not hold this module's %zu bytes of weights", path, bytes);
}

int32_t opsched_context_open(opsched_context *context, const void *model, const char *path,
                             int64_t bytes, int64_t alignment, int32_t threads) {
  *context = (opsched_context){.alignment = alignment, .threads = threads ? threads : usable_cpus()};
  if (threads < 0) return fail(context, "threads must be 0 or more, not %d", (int)threads);
  context->weights = allocate(bytes, alignment);
  if (!context->weights) return fail(context, "not enough memory for the weights");
  if (read_weights(context, path, (size_t)bytes)) {
    opsched_close(context);
    return 1;
  }
  context->model = model;
  return 0;
}

int32_t opsched_context_check(opsched_context *context, const void *model) {
  return context->model == model ? 0 : fail(context, "this context is not open for this model");
}

int32_t opsched_context_reserve(opsched_context *context, int64_t workspace_bytes) {
  if (context->workspace && workspace_bytes <= context->workspace_bytes) return 0;
  free(context->workspace);
  context->workspace = allocate(workspace_bytes, context->alignment);
  context->workspace_bytes = workspace_bytes;
  return context->workspace ? 0 : fail(context, "not enough memory for the workspace");
}

int32_t opsched_context_report(opsched_context *context, const opsched_error *error) {
  const long *values = error->values;
  return fail(context, error->format ? error->format : "the function failed", values[0], values[1],
              values[2], values[3]);
}

void opsched_close(opsched_context *context) {
  free(context->weights);
  free(context->workspace);
  context->model = context->weights = context->workspace = NULL;
}
