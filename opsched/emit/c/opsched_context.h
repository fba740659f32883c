/* A model's weights and workspace, for a program that has files and a heap. */
#ifndef OPSCHED_CONTEXT_H
#define OPSCHED_CONTEXT_H

#include "opsched.h"

/* Serves one call at a time. After a function has returned 1, `message` says why. */
typedef struct {
  const void *model; /* which export opened it */
  char *weights, *workspace;
  int64_t alignment, workspace_bytes;
  int32_t threads;
  char message[512];
} opsched_context;

/* Frees its memory. It is safe after a failed open, and twice. */
void opsched_close(opsched_context *context);

/* The rest is for the generated model.c. Each returns 0, or 1 with a message. */
int32_t opsched_context_open(opsched_context *context, const void *model, const char *path,
                             int64_t bytes, int64_t alignment, int32_t threads);
int32_t opsched_context_check(opsched_context *context, const void *model);
int32_t opsched_context_reserve(opsched_context *context, int64_t workspace_bytes);
int32_t opsched_context_report(opsched_context *context, const opsched_error *error);

#endif
