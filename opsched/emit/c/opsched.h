/* The contract between generated code and its caller.
 *
 * Each function of a module has two entry points, which return 0 or fill an error and return 1:
 *
 *   int32_t NAME_plan(const int64_t *input_dims, int32_t threads, int64_t *sizes,
 *                     int64_t *output_dims, int64_t *workspace_bytes, opsched_error *error);
 *   int32_t NAME_run(opsched_call *call, const T *input..., T *output...);
 *
 * NAME_plan solves and checks the symbolic sizes. The dims of all inputs, or of all outputs, stand
 * end to end in one list. Its results depend on its arguments alone, so a caller may keep them.
 * Arrays are dense and row-major, and no output overlaps another array.
 */
#ifndef OPSCHED_H
#define OPSCHED_H

#include <stdint.h>

/* `format` is null until something fails. Then it is for printf, with at most four %ld. */
typedef struct {
  const char *format;
  long values[4];
} opsched_error;

/* Runs iterations [first, last) of a loop. Tasks of one call that run at once differ in `thread`,
 * which is below the call's `threads`. */
typedef void (*opsched_task)(const void *closure, int64_t first, int64_t last, int32_t thread);

typedef struct opsched_call opsched_call;
struct opsched_call {
  const int64_t *sizes; /* from NAME_plan */
  const char *weights;  /* aligned to 64 bytes */
  char *workspace;      /* aligned to 64 bytes; no other running call uses it */
  int32_t threads;      /* as given to NAME_plan */
  /* 1 only if the last call on this device was a successful call of the same function. What that
   * call left in the device's memories is then not loaded again. 0 is always safe. */
  int32_t resident;
  /* Covers [0, count) with tasks and returns when all have ended. A task never calls it. */
  void (*parallel)(opsched_call *call, opsched_task task, const void *closure, int64_t count);
  /* Runs an extern stage written in Python, on its inputs and then its outputs. 0 is success. */
  int32_t (*python)(opsched_call *call, int32_t number, void *const *data, const int64_t *dims);
  /* If not null, called after each op-block with its position in the function. */
  void (*after)(opsched_call *call, int32_t block);
  opsched_error error;
};

/* Records the first failure, from any thread. */
static inline int32_t opsched_fail(opsched_error *error, const char *format, int64_t a, int64_t b,
                                   int64_t c, int64_t d) {
#if __GCC_ATOMIC_POINTER_LOCK_FREE == 2
  const char *none = 0;
  const int first = __atomic_compare_exchange_n(&error->format, &none, format, 0, __ATOMIC_RELAXED,
                                                __ATOMIC_RELAXED);
#else /* a small core with no atomic instructions */
  const int first = !error->format;
  if (first) error->format = format;
#endif
  if (first) {
    error->values[0] = (long)a;
    error->values[1] = (long)b;
    error->values[2] = (long)c;
    error->values[3] = (long)d;
  }
  return 1;
}

/* Ends an op-block, and says whether the call has failed. */
static inline int32_t opsched_done(opsched_call *call, int32_t block) {
  if (call->error.format) return 1;
  if (call->after) call->after(call, block);
  return 0;
}

/* Equal op-blocks share their C, whose messages name the tensors of one of them. If the error is
 * `written`, this makes it `meant` and returns 1. */
static inline int32_t opsched_reword(opsched_error *error, const char *written, const char *meant) {
  if (!error->format) return 0;
  for (int64_t n = 0; written[n] || error->format[n]; n++)
    if (written[n] != error->format[n]) return 0;
  error->format = meant;
  return 1;
}

/* For what one generated file defines and another calls. */
#define OPSCHED_INTERNAL __attribute__((visibility("hidden")))

/* For a long list of calls. Optimising it gains nothing, and takes more than linear time. */
#ifdef __clang__
#define OPSCHED_UNOPTIMISED __attribute__((optnone))
#else
#define OPSCHED_UNOPTIMISED __attribute__((optimize("O0")))
#endif

/* Without the attribute, Clang warns of an & between comparisons that call these. */
#define OPSCHED_PURE __attribute__((const)) static inline int64_t

OPSCHED_PURE opsched_min(int64_t a, int64_t b) { return a < b ? a : b; }
OPSCHED_PURE opsched_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Python's // and %, with 0 for a divisor of 0. */
OPSCHED_PURE opsched_floordiv(int64_t a, int64_t b) {
  return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
OPSCHED_PURE opsched_mod(int64_t a, int64_t b) {
  return b ? a - b * opsched_floordiv(a, b) : 0;
}

#ifdef OPSCHED_CHECKS_CPU
#if defined(__x86_64__)
#define OPSCHED_ANY_CPU __attribute__((target("arch=x86-64")))
#else
#define OPSCHED_ANY_CPU
#endif
#if defined(__ARM_FEATURE_DOTPROD) && defined(__linux__)
unsigned long getauxval(unsigned long);
#endif
/* The compiler defines the macro as 1 if it may use the extension; else the text is its name. */
#define OPSCHED_TEXT(value) #value
#define OPSCHED_NEEDS(macro, name, bits, bit) \
  if (sizeof OPSCHED_TEXT(macro) == 2 && !((bits) >> bit & 1)) return name
#define OPSCHED_CPUID(leaf, subleaf, r) \
  __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "0"(leaf), "2"(subleaf))

/* An extension that this file was compiled for and the processor lacks, or null. */
OPSCHED_ANY_CPU __attribute__((weak)) const char *opsched_missing_extension(void) {
#if defined(__x86_64__)
  /* Not __builtin_cpu_supports, which finds nothing in a library that Zig has linked. */
  struct { uint32_t a, b, c, d; } top, one, amd, seven = {0, 0, 0, 0}, more = {0, 0, 0, 0};
  uint32_t saved = 0; /* the registers that the system keeps for a thread */
  OPSCHED_CPUID(0, 0, top);
  OPSCHED_CPUID(1, 0, one);
  OPSCHED_CPUID(0x80000001, 0, amd);
  if (top.a >= 7) OPSCHED_CPUID(7, 0, seven);
  if (seven.a >= 1) OPSCHED_CPUID(7, 1, more);
  if (one.c >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const uint32_t ymm = (saved & 6) == 6 ? ~0u : 0, zmm = (saved & 0xe6) == 0xe6 ? ~0u : 0;
  OPSCHED_NEEDS(__SSE3__, "sse3", one.c, 0);
  OPSCHED_NEEDS(__SSSE3__, "ssse3", one.c, 9);
  OPSCHED_NEEDS(__SSE4_1__, "sse4.1", one.c, 19);
  OPSCHED_NEEDS(__SSE4_2__, "sse4.2", one.c, 20);
  OPSCHED_NEEDS(__AVX__, "avx", one.c & ymm, 28);
  OPSCHED_NEEDS(__AVX2__, "avx2", seven.b & ymm, 5);
  OPSCHED_NEEDS(__FMA__, "fma", one.c & ymm, 12);
  OPSCHED_NEEDS(__BMI2__, "bmi2", seven.b, 8);
  OPSCHED_NEEDS(__SSE4A__, "sse4a", amd.c, 6);
  OPSCHED_NEEDS(__AVX512F__, "avx512f", seven.b & zmm, 16);
  OPSCHED_NEEDS(__AVX512BW__, "avx512bw", seven.b & zmm, 30);
  OPSCHED_NEEDS(__AVX512VL__, "avx512vl", seven.b & zmm, 31);
  OPSCHED_NEEDS(__AVX512VBMI__, "avx512vbmi", seven.c & zmm, 1);
  OPSCHED_NEEDS(__AVX512VNNI__, "avx512vnni", seven.c & zmm, 11);
  OPSCHED_NEEDS(__AVXVNNI__, "avx-vnni", more.a & ymm, 4);
#elif defined(__ARM_FEATURE_DOTPROD) && defined(__linux__)
  if (!(getauxval(16) >> 20 & 1)) return "dotprod"; /* AT_HWCAP, HWCAP_ASIMDDP */
#endif
  return 0;
}
#endif

/* The same bits as another type. */
#define OPSCHED_BITS(from, to, value) (((union { from in; to out; }){(value)}).out)

#endif
