#include "support/unit.h"

#include "base/random.h"

#include <string.h>

void fill_pattern(void *buffer, size_t length, uint64_t seed)
{
    struct random random = {seed};

    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = random_next(&random);
        memcpy((char *)buffer + at, &word, length - at < sizeof word ? length - at : sizeof word);
    }
}

void assert_within_at(const char *file, int line, double value, double expected, double margin)
{
    if (value >= expected - margin && value <= expected + margin)
        return;
    print_error("%g is not within %g of %g\n", value, margin, expected);
    _fail(file, line);
}
