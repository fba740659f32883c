/* The accelerator of a simulated build: it keeps what the program issues until a fence.
 *
 * opsched/sim/hooks.py is the other side. An entry is three uint64_t: a word as (funct, rs1, rs2),
 * a write as (WRITES + offset, value, 0), or a mark that no funct can equal.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define WRITES (UINT64_C(1) << 32)
#define FENCE (2 * WRITES)
#define HOST_WORK (FENCE + 1)
#define WAIT (FENCE + 2)
#define SWITCH (FENCE + 3)
#define SIGNAL (FENCE + 4)
#define AWAIT (FENCE + 5)
#define USES (FENCE + 6)
#define WINDOW (UINT64_C(1) << 62)

typedef struct {
  uint64_t *items;
  uint64_t count, capacity;
} List;

typedef struct {
  int32_t (*drain)(void); /* takes the entries; after it fails, the rest of the run is ignored */
  List entries;
  /* For each visit of a call site: the words before it, and where its number and indices start in
   * `values`. They stay apart from the entries, so that they cost nothing to decode. */
  List visits, values;
  uint64_t words, all_words; /* since the last fence, and in the run */
  uintptr_t stack_low, stack_high; /* around the program's own frames */
  int32_t failed;
  List ended; /* what OPSCHED_ENDED was given, for the one drain that it causes */
  uint64_t batch; /* if not 0, no value needs a drain at a fence, and so many entries cause one */
} Stream;

static _Thread_local Stream *current;
static _Thread_local int64_t first_site; /* of the routine that is running */

static inline void extend(Stream *stream, List *list, const void *items, uint64_t count) {
  if (stream->failed) return;
  if (list->count + count > list->capacity) {
    const uint64_t capacity = 2 * list->capacity + count + 1024;
    void *grown = realloc(list->items, capacity * sizeof *list->items);
    if (!grown) {
      stream->failed = 1;
      return;
    }
    list->items = grown, list->capacity = capacity;
  }
  memcpy(list->items + list->count, items, count * sizeof *list->items);
  list->count += count;
}

static void append(Stream *stream, uint64_t funct, uint64_t rs1, uint64_t rs2) {
  List *entries = &stream->entries;
  if (entries->count + 3 <= entries->capacity) {
    uint64_t *entry = entries->items + entries->count;
    entry[0] = funct, entry[1] = rs1, entry[2] = rs2, entries->count += 3;
  } else {
    extend(stream, entries, (uint64_t[]){funct, rs1, rs2}, 3);
  }
  if (funct >= FENCE) return;
  stream->words++, stream->all_words++;
  if (!stream->batch || entries->count < 3 * stream->batch || stream->failed) return;
  stream->failed = stream->drain();
  entries->count = 0;
}

void opsched_rocc(unsigned funct, uint64_t rs1, uint64_t rs2) { append(current, funct, rs1, rs2); }

void opsched_write_register(uint32_t offset, uint32_t value) {
  append(current, WRITES + offset, value, 0);
}

void opsched_wait(int awaited) { append(current, WAIT, (uint64_t)awaited, 0); }

void opsched_on_vpe(int32_t vpe) { append(current, SWITCH, (uint64_t)vpe, 0); }

/* The op-blocks run in order, so these two have only to be noted. */
void opsched_signal(int32_t *signals, int32_t vpe, int32_t steps) {
  (void)signals;
  append(current, SIGNAL, (uint64_t)vpe, (uint64_t)steps);
}

int32_t opsched_await(void *call, int32_t *signals, int32_t vpe, int32_t steps) {
  (void)call, (void)signals;
  append(current, AWAIT, (uint64_t)vpe, (uint64_t)steps);
  return 0;
}

void opsched_uses(int32_t number, const void *address, int64_t bytes) {
  append(current, USES + (uint64_t)number, (uintptr_t)address, (uint64_t)bytes);
}

/* The simulator inverts this, from the note of it. */
uint64_t opsched_dma_address(const void *array, int64_t bytes, uint64_t vacant) {
  append(current, WINDOW + (uint64_t)bytes, (uintptr_t)array, vacant);
  return vacant;
}

/* The words of a prologue need no fence. */
void opsched_prologue_end(void) { current->words = 0; }

void opsched_sites_from(int64_t first) { first_site = first; }

void opsched_site(const int64_t *values, uint64_t bytes) {
  Stream *stream = current;
  extend(stream, &stream->visits, (uint64_t[]){stream->all_words, stream->values.count}, 2);
  extend(stream, &stream->values, (int64_t[]){first_site + values[0]}, 1);
  extend(stream, &stream->values, values + 1, bytes / sizeof *values - 1);
}

void opsched_host_work(int64_t elements) {
  Stream *stream = current;
  List *entries = &stream->entries;
  if (elements <= 0) return;
  if (entries->count && entries->items[entries->count - 3] == HOST_WORK)
    entries->items[entries->count - 2] += (uint64_t)elements;
  else
    append(stream, HOST_WORK, (uint64_t)elements, 0);
}

void opsched_fence(void) {
  Stream *stream = current;
  append(stream, FENCE, 0, 0);
  if (stream->batch) stream->words = 0;
  /* With no word to wait for, no value changes, so the marks can wait for the next drain. */
  if (!stream->words || stream->failed) return;
  stream->stack_low = (uintptr_t)__builtin_frame_address(0);
  stream->failed = stream->drain();
  stream->entries.count = stream->words = 0;
}

void opsched_ended(const int64_t *values, uint64_t bytes) {
  Stream *stream = current;
  extend(stream, &stream->ended, values, bytes / sizeof *values);
  if (stream->failed) return;
  stream->failed = stream->drain();
  stream->entries.count = stream->ended.count = 0;
}

/* Fails if this thread is already in a run, whose shadow registers another would spoil. */
int32_t opsched_attach(Stream *stream) {
  if (current) return 1;
  current = stream, first_site = 0;
  /* The program is called from the same depth, so its frames start about here. */
  stream->stack_high = (uintptr_t)__builtin_frame_address(0) + 256;
  return 0;
}

int32_t opsched_detach(Stream *stream) {
  current = 0;
  free(stream->entries.items), free(stream->visits.items), free(stream->values.items);
  free(stream->ended.items);
  return 0;
}
