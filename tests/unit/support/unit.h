// cmocka, with the headers that it needs before it.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

// Defines a test that needs no fixture.
#define TEST(name) static void name(void **fixture __attribute__((unused)))

// Fills a buffer with bytes that depend on the seed and on their position.
void fill_pattern(void *buffer, size_t length, uint64_t seed);

// Unlike cmocka's assert_float_equal(), these fail on NaN and on infinity.
#define assert_within(value, expected, margin)                                                     \
    assert_within_at(__FILE__, __LINE__, value, expected, margin)
// The tolerance is a fraction of what is expected.
#define assert_near(value, expected, tolerance)                                                    \
    assert_within((double)(value) / (double)(expected), 1, tolerance)
void assert_within_at(const char *file, int line, double value, double expected, double margin);
