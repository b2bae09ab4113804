// What a program sees of its own memory under `uhca run --share-pages`.
#include "support/adapter.h"
#include "support/check.h"
#include "support/pattern.h"
#include "support/wait.h"

#include <alloca.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { PAGES = 8, KEY = 1, OTHER_KEY = 2, FEW_DESCRIPTORS = 64 };

static struct adapter adapter;
static size_t page, size;

static uint8_t *filled_pages(void)
{
    uint8_t *pages = map_pages(size);

    pattern_fill(pages, size, KEY, 0);
    return pages;
}

static struct ibv_mr *region(uint8_t *start, size_t length)
{
    struct ibv_mr *mr = ibv_reg_mr(adapter.pd, start, length, FULL_ACCESS);

    CHECK_ERRNO(mr);
    return mr;
}

// One letter for each page, 's' or 'p' as the kernel has it. The bytes must be as they were.
static void expect(const uint8_t *pages, const char *letters)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], found[PAGES + 1] = "";

    while (fgets(line, sizeof line, maps)) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

        for (size_t i = 0; i < PAGES; i++)
            if ((uintptr_t)pages + i * page - start < end - start)
                found[i] = rest[4];
    }
    fclose(maps);
    if (strcmp(found, letters) != 0)
        FAIL("the pages are %s, not %s", found, letters);
    CHECK_EQUAL(pattern_compare(pages, size, KEY, 0), size);
}

static unsigned descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    unsigned count = 0;

    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void whole_pages_move_there_and_back(void)
{
    uint8_t *pages = filled_pages();
    unsigned before = descriptors();
    struct ibv_mr *mr = region(pages + 1, size - page - 2);

    expect(pages, "pssssspp");
    CHECK_OK(ibv_dereg_mr(mr));
    expect(pages, "pppppppp");
    CHECK_EQUAL(descriptors(), before);
    CHECK_ERRNO(madvise(pages, size, MADV_DONTNEED) == 0);
    for (size_t i = 0; i < size; i++)
        CHECK_EQUAL(pages[i], 0);
}

static void no_page_moves_under_another_region(void)
{
    uint8_t *pages = filled_pages();
    struct ibv_mr *early = region(pages + 2 * page + 1, 1), *all = region(pages, size);
    struct ibv_mr *late = region(pages + 5 * page - 1, 2);

    expect(pages, "sspsssss");
    CHECK_OK(ibv_dereg_mr(all));
    expect(pages, "ppppsspp");
    CHECK_OK(ibv_dereg_mr(late));
    CHECK_OK(ibv_dereg_mr(early));
    expect(pages, "pppppppp");
}

static void they_follow_a_region_that_changes(void)
{
    uint8_t *pages = filled_pages();
    struct ibv_mr *mr = region(pages, 4 * page);

    CHECK_OK(
        ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages + 2 * page, 4 * page, 0));
    expect(pages, "ppsssspp");
    CHECK_OK(ibv_dereg_mr(mr));
    expect(pages, "pppppppp");
}

static void a_child_has_its_own_copy(void)
{
    uint8_t *pages = filled_pages();
    struct ibv_mr *mr = region(pages, size);
    int ends[2];

    CHECK_ERRNO(pipe(ends) == 0);

    pid_t child = fork();
    CHECK_ERRNO(child >= 0);
    if (child == 0) {
        CHECK_ERRNO(read(ends[0], &(char){0}, 1) == 1);
        expect(pages, "pppppppp");
        memset(pages, 0, size);
        _exit(0);
    }
    pattern_fill(pages, size, OTHER_KEY, 0);
    CHECK_ERRNO(write(ends[1], "", 1) == 1);
    await_success(child);
    CHECK_EQUAL(pattern_compare(pages, size, OTHER_KEY, 0), size);
    CHECK_OK(ibv_dereg_mr(mr));
}

// As a registration cache has it.
static void memory_may_go_before_its_region(void)
{
    uint8_t *pages = filled_pages();
    struct ibv_mr *mr = region(pages, size);

    CHECK_ERRNO(mmap(pages, size / 2, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
    pattern_fill(pages, size / 2, KEY, 0);
    expect(pages, "ppppssss");
    CHECK_OK(ibv_dereg_mr(mr));
    expect(pages, "pppppppp");
}

static void a_long_region_moves_whole(void)
{
    size_t length = (20 << 20) + page;
    uint8_t *pages = map_pages(length);

    pattern_fill(pages, length, KEY, 0);
    CHECK_OK(ibv_dereg_mr(region(pages, length)));
    CHECK_EQUAL(pattern_compare(pages, length, KEY, 0), length);
    // This works only on one mapping.
    CHECK_ERRNO(mremap(pages, length, 2 * length, MREMAP_MAYMOVE) != MAP_FAILED);
}

static void the_stack_stays(void)
{
    uint8_t *pages = alloca(size);
    struct ibv_mr *mr = region(pages, size);

    pattern_fill(pages, size, KEY, 0);
    expect(pages, "pppppppp");
    CHECK_OK(ibv_dereg_mr(mr));
}

static void most_descriptors_are_left_to_the_program(void)
{
    unsigned before = descriptors();

    CHECK_ERRNO(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FEW_DESCRIPTORS, FEW_DESCRIPTORS}) == 0);
    for (int i = 0; i < FEW_DESCRIPTORS; i++) {
        uint8_t *pages = filled_pages();

        region(pages, size);
        expect(pages, i < FEW_DESCRIPTORS / 8 ? "ssssssss" : "pppppppp");
    }
    CHECK_EQUAL(descriptors(), before + FEW_DESCRIPTORS / 8);
}

int main(void)
{
    page = (size_t)getpagesize();
    size = PAGES * page;
    adapter_open(&adapter, NULL, DEFAULT_GID);
    whole_pages_move_there_and_back();
    no_page_moves_under_another_region();
    they_follow_a_region_that_changes();
    a_child_has_its_own_copy();
    memory_may_go_before_its_region();
    a_long_region_moves_whole();
    the_stack_stays();
    most_descriptors_are_left_to_the_program();
    return 0;
}
