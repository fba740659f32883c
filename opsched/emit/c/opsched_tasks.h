/* Runs a plan of tasks on a CPU, whose threads are its vPEs.
 *
 * Each vPE's tasks are in order, and a task waits for some earlier tasks of other vPEs. The pool
 * may give a call fewer threads than the plan has vPEs. So a thread that needs a task of a vPE
 * which no thread has taken runs that vPE's tasks itself, as far as it needs them. It then waits
 * only for ever earlier tasks, which rules out a deadlock.
 */
#ifndef OPSCHED_TASKS_H
#define OPSCHED_TASKS_H

/* `next` is the vPE's next task. The task waits for `count` of the plan's `waits` from `first`. */
typedef struct { int32_t vpe, next, first, count; } opsched_planned;

/* `starts` has each vPE's first task. `run` runs one task on the function's arrays. */
typedef struct {
  void (*run)(opsched_call *call, void *const *arrays, int32_t task);
  const opsched_planned *tasks;
  const int32_t *waits, *starts;
  int32_t count, vpes, first_step;
} opsched_tasks;

/* All its tasks before `next` are done. While it is `taken`, one thread runs its tasks. */
typedef struct { _Alignas(64) int32_t next; int32_t taken; } opsched_lane;

typedef struct {
  opsched_call *call;
  const opsched_tasks *plan;
  void *const *arrays;
  opsched_lane *lanes;
} opsched_team;

#if __GCC_ATOMIC_INT_LOCK_FREE == 2
#if __STDC_HOSTED__
int sched_yield(void);
#endif

static void opsched_alone(opsched_call *call, opsched_task task, const void *closure, int64_t count) {
  (void)call;
  if (count > 0) task(closure, 0, count, 0);
}

/* Returns 0 once the vPE's tasks up to `task` are done, or 1 once the call has failed. */
static int32_t opsched_reach(const opsched_team *team, int32_t vpe, int32_t task) {
  opsched_lane *lane = &team->lanes[vpe];
  for (uint32_t looks = 1; __atomic_load_n(&lane->next, __ATOMIC_ACQUIRE) <= task; looks++) {
    if (__atomic_load_n(&team->call->error.format, __ATOMIC_RELAXED)) return 1;
    if (__atomic_load_n(&lane->taken, __ATOMIC_RELAXED) ||
        __atomic_exchange_n(&lane->taken, 1, __ATOMIC_ACQUIRE)) {
#if __STDC_HOSTED__
      if (looks % 4096 == 0) sched_yield();
#endif
      continue;
    }
    const opsched_call *whole = team->call;
    opsched_call own = {.sizes = whole->sizes, .weights = whole->weights,
                        .workspace = whole->workspace, .threads = 1, .parallel = opsched_alone};
    for (int32_t n = __atomic_load_n(&lane->next, __ATOMIC_RELAXED); n <= task;) {
      const opsched_planned *now = &team->plan->tasks[n];
      for (int32_t k = now->first; k < now->first + now->count; k++) {
        const int32_t source = team->plan->waits[k];
        if (opsched_reach(team, team->plan->tasks[source].vpe, source)) return 1;
      }
      team->plan->run(&own, team->arrays, n);
      const long *values = own.error.values;
      if (own.error.format)
        return opsched_fail(&team->call->error, own.error.format, values[0], values[1], values[2],
                            values[3]);
      __atomic_store_n(&lane->next, n = now->next, __ATOMIC_RELEASE);
    }
    __atomic_store_n(&lane->taken, 0, __ATOMIC_RELEASE);
  }
  return 0;
}

static void opsched_lanes(const void *closure, int64_t first, int64_t last, int32_t thread) {
  const opsched_team *team = closure;
  (void)thread;
  for (int64_t vpe = first; vpe < last; vpe++)
    if (opsched_reach(team, (int32_t)vpe, team->plan->count - 1)) return;
}
#endif

/* `lanes` has room for the plan's vPEs. A caller that watches each step sees them in order. */
static int32_t opsched_side_by_side(opsched_call *call, const opsched_tasks *plan,
                                    void *const *arrays, opsched_lane *lanes) {
#if __GCC_ATOMIC_INT_LOCK_FREE == 2
  if (call->threads > 1 && !call->after) {
    for (int32_t vpe = 0; vpe < plan->vpes; vpe++)
      lanes[vpe].next = plan->starts[vpe], lanes[vpe].taken = 0;
    call->parallel(call, opsched_lanes, &(opsched_team){call, plan, arrays, lanes}, plan->vpes);
    return call->error.format != 0;
  }
#endif
  (void)lanes;
  for (int32_t n = 0; n < plan->count; n++) {
    plan->run(call, arrays, n);
    if (opsched_done(call, plan->first_step + n)) return 1;
  }
  return 0;
}

#endif
