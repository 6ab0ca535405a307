/* Fuzzes the rolling back of a journal. An input is that file, in a folder of a few records. It
 * must be undone to the letter, or refused with nothing touched. */
#include "daemon/store/disk/journal.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    STAMPS = 6, /* from 1; the odd ones start as current, and the even as retired */
    ABSENT = FILE_KINDS
};

static char path[] = "/dev/shm/amxgemm-fuzz-XXXXXX";
static struct folder folder;

static void remove_folder(void)
{
    rmdir(path);
}

void fuzz_set_up(void)
{
    REQUIRE(mkdtemp(path) && atexit(remove_folder) == 0);
    REQUIRE(folder_open(&folder, path, &(struct failure){0}));
}

/* Returns whether the journal is well formed, and if so changes `kinds` as it should the files. */
static bool foresee(const char *input, size_t bytes, int kinds[STAMPS + 1])
{
    int after[STAMPS + 1];
    memcpy(after, kinds, sizeof after);
    for (int64_t entry[2]; bytes > 0; input += sizeof entry, bytes -= sizeof entry) {
        if (bytes < sizeof entry)
            return false;
        memcpy(entry, input, sizeof entry);
        if (entry[0] < 1 || (uint64_t)entry[1] > 1)
            return false;
        if (entry[0] <= STAMPS && after[entry[0]] == (entry[1] ? FILE_RECORD : FILE_RETIRED))
            after[entry[0]] = entry[1] ? ABSENT : FILE_RECORD;
    }
    memcpy(kinds, after, sizeof after);
    return true;
}

static void require_and_delete(int64_t number, enum file_kind kind, bool is_expected)
{
    REQUIRE(folder_lacks(&folder, number, kind) != is_expected);
    REQUIRE(folder_delete(&folder, number, kind));
}

void fuzz_run(const char *input, size_t bytes)
{
    int kinds[STAMPS + 1] = {0};
    for (int stamp = 1; stamp <= STAMPS; stamp++) {
        kinds[stamp] = stamp % 2 ? FILE_RECORD : FILE_RETIRED;
        REQUIRE(folder_touch(&folder, stamp, kinds[stamp]));
    }
    REQUIRE(folder_write(&folder, JOURNAL_NUMBER, FILE_JOURNAL,
                         &(struct writing){.head = input, .head_bytes = (int64_t)bytes}));

    const bool is_sound = foresee(input, bytes, kinds);
    REQUIRE(journal_roll_back(&folder) == is_sound && (is_sound || errno == EBADMSG));
    require_and_delete(JOURNAL_NUMBER, FILE_JOURNAL, !is_sound);
    for (int stamp = 1; stamp <= STAMPS; stamp++) {
        require_and_delete(stamp, FILE_RECORD, kinds[stamp] == FILE_RECORD);
        require_and_delete(stamp, FILE_RETIRED, kinds[stamp] == FILE_RETIRED);
    }
}

void fuzz_write_seeds(void)
{
    const struct journal_entry entries[] = {{5, 1}, {7, 1}, {2, 0}, {1, 0}, {4, 1}, {2, 1}};
    fuzz_seed(entries, 4 * sizeof *entries);
    fuzz_seed(entries, sizeof entries);
}
