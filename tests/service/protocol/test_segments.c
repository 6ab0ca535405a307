/* The daemon maps only memory that cannot fail under it, and keeps no descriptor. */
#include "proto/linux.h"
#include "tests/service/harness/raw.h"
#include "tests/service/harness/service.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    PAGE = 4096
};

/* Offers a descriptor, which it closes, on a connection where segment 1 is taken. */
static void check_refused(const struct service *service, int descriptor, struct wire_attach attach,
                          const char *cause)
{
    require(descriptor >= 0);
    int socket = raw_connect(service->daemon.socket.text);
    close(raw_attach(socket, 1, PAGE));
    struct wire_message message = RAW_MESSAGE(WIRE_ATTACH, &attach);
    message.descriptor = &descriptor;
    assert_raw_fails(socket, message, INVALID, cause);
    close(descriptor);
    close(socket);
    assert_serves(service->client);
}

static const struct wire_attach one_page = {.segment = 2, .bytes = PAGE};

static void memory_that_can_shrink_is_refused(void **state)
{
    check_refused(*state, raw_memfd(PAGE, 0), one_page, "not sealed with F_SEAL_SHRINK");
    check_refused(*state, raw_memfd(PAGE, F_SEAL_GROW), one_page, "not sealed with F_SEAL_SHRINK");
    check_refused(*state, open("/dev/zero", O_RDWR), one_page, "not a memfd");

    /* The reason depends on the file system: a file in tmpfs is an unsealed memfd. */
    int file = open(scratch_path().text, O_RDWR | O_CREAT, 0600);
    require(ftruncate(file, PAGE) == 0);
    check_refused(*state, file, one_page, "the segment");
}

static void memory_shorter_than_declared_is_refused(void **state)
{
    check_refused(*state, raw_memfd(PAGE, F_SEAL_SHRINK),
                  (struct wire_attach){.segment = 2, .bytes = 8192},
                  "declared as 8192 bytes from 0, but its memfd has 4096");
    check_refused(*state, raw_memfd(PAGE, F_SEAL_SHRINK),
                  (struct wire_attach){.segment = 2, .bytes = UINT64_MAX},
                  "declared as 18446744073709551615 bytes");
    check_refused(*state, raw_memfd(PAGE, F_SEAL_SHRINK),
                  (struct wire_attach){.segment = 2, .bytes = 0}, "declared as 0 bytes");
}

static void memory_that_cannot_be_written_is_refused(void **state)
{
    check_refused(*state, raw_memfd(PAGE, F_SEAL_SHRINK | F_SEAL_WRITE), one_page, "not writable");
    check_refused(*state, raw_memfd(PAGE, F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE), one_page,
                  "not writable");

    int memfd = raw_memfd(PAGE, F_SEAL_SHRINK);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd);
    check_refused(*state, open(path, O_RDONLY), one_page, "not writable");
    close(memfd);
}

static void hugetlb_memory_is_refused(void **state)
{
    const uint64_t bytes = 2 << 20;
    int memfd = memfd_create("huge", MFD_HUGETLB | MFD_ALLOW_SEALING);
    if (memfd < 0 || ftruncate(memfd, (off_t)bytes) != 0)
        skip_because("this kernel has no 2 MiB hugetlb memfds");
    require(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    check_refused(*state, memfd, (struct wire_attach){.segment = 2, .bytes = bytes}, "hugetlb");
}

static void a_segment_needs_a_free_number_and_a_descriptor(void **state)
{
    const struct service *service = *state;
    for (uint64_t taken = 0; taken <= 1; taken++)
        check_refused(service, raw_memfd(PAGE, F_SEAL_SHRINK),
                      (struct wire_attach){.segment = taken, .bytes = PAGE}, "is not free");
    int socket = raw_connect(service->daemon.socket.text);
    assert_raw_fails(socket, RAW_MESSAGE(WIRE_ATTACH, &one_page), INVALID, "without a descriptor");
    close(socket);
}

static void a_lifeline_must_be_the_reading_end_of_a_pipe(void **state)
{
    const struct service *service = *state;
    int socket = raw_connect(service->daemon.socket.text);
    int descriptors[3] = {[2] = raw_memfd(PAGE, 0)};
    require(pipe(descriptors) == 0);
    struct wire_message message = {.header.type = WIRE_LIFELINE, .descriptor = descriptors};
    raw_call_ok(socket, message);
    while (++message.descriptor < descriptors + COUNT(descriptors))
        assert_raw_fails(socket, message, INVALID, "the reading end of a pipe");
    for (size_t i = 0; i < COUNT(descriptors); i++)
        close(descriptors[i]);
    close(socket);
}

static void no_descriptor_is_kept_whatever_message_brings_it(void **state)
{
    const struct service *service = *state;
    int socket = raw_connect(service->daemon.socket.text);
    int descriptors = service_count_descriptors(service);
    int memfd = raw_attach(socket, 1, PAGE);
    for (uint32_t type = 0; type <= WIRE_TYPE_END; type++)
        raw_call(socket, (struct wire_message){.header.type = type, .descriptor = &memfd});
    assert_eventually(daemon_count_descriptors(&service->daemon) == descriptors);
    close(memfd);
    close(socket);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(memory_that_can_shrink_is_refused),
        SERVICE_TEST(memory_shorter_than_declared_is_refused),
        SERVICE_TEST(memory_that_cannot_be_written_is_refused),
        SERVICE_TEST(hugetlb_memory_is_refused),
        SERVICE_TEST(a_segment_needs_a_free_number_and_a_descriptor),
        SERVICE_TEST(a_lifeline_must_be_the_reading_end_of_a_pipe),
        SERVICE_TEST(no_descriptor_is_kept_whatever_message_brings_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
