#include "support/refused_call.h"
#include "support/unit.h"

#include "os/mappings.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// Five pages: writable, read-only, inaccessible, unmapped and writable.
TEST(each_page_of_a_range_must_allow_the_access)
{
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 5 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t start = (uintptr_t)pages;

    mprotect(pages + page, page, PROT_READ);
    mprotect(pages + 2 * page, page, PROT_NONE);
    munmap(pages + 3 * page, page);
    errno = EDOM;
    assert_true(mappings_allow(start + 1, page - 1, true));
    assert_false(mappings_allow(start + 1, page, true));
    assert_true(mappings_allow(start + 1, 2 * page - 1, false));
    assert_false(mappings_allow(start + 1, 2 * page, false));
    assert_false(mappings_allow(start + 4 * page - 1, 2, false));
    assert_true(mappings_allow(start + 4 * page, page, true));
    assert_true(mappings_allow(0, 0, true));
    assert_false(mappings_allow(start, UINT64_MAX, false));
    assert_int_equal(errno, EDOM);
}

// As on a kernel from before 6.11, which can only list its mappings.
static int refuse_ioctl(void **fixture __attribute__((unused)))
{
    return !refuse_system_call(SYS_ioctl, ENOTTY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_page_of_a_range_must_allow_the_access),
        {.name = "without_the_ioctl_too",
         .test_func = each_page_of_a_range_must_allow_the_access,
         .setup_func = refuse_ioctl},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
