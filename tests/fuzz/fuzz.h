/* What every fuzz target defines, and the little that they all share. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A target defines these three, which are called in this order. */
void fuzz_set_up(void);
void fuzz_write_seeds(void); /* with fuzz_seed, if --seeds=FOLDER is given */
void fuzz_run(const char *input, size_t bytes);

void fuzz_seed(const void *input, size_t bytes);
void fuzz_seed_texts(const char *const *texts, size_t count);

/* Unlike assert, this stays under NDEBUG, and is heard when libFuzzer has closed stderr. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

void fuzz_write_file(const char *path, const void *content, size_t bytes);

/* libFuzzer's own mutation, and the hook with which a target may refine it. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t capacity, unsigned seed);

#endif
