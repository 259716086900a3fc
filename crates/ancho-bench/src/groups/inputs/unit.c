/* One file of the project that the build workload compiles. UNIT differs in each copy. */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 4096, WINDOW = 255 };

static void fill(uint8_t *data, uint32_t state) {
    for (size_t i = 0; i < SIZE; i++) {
        state = state * 1664525 + 1013904223;
        data[i] = i > 8 && state >> 31 ? data[i - 1 - (state >> 20) % 8] : state >> 27;
    }
}

static size_t longest_match(const uint8_t *data, size_t at, size_t *distance) {
    size_t best = 0;
    for (size_t back = 1; back <= WINDOW && back <= at; back++) {
        size_t length = 0;
        while (at + length < SIZE && length < UINT8_MAX && data[at + length] == data[at + length - back])
            length++;
        if (length > best)
            best = length, *distance = back;
    }
    return best;
}

static size_t pack(const uint8_t *data, uint8_t *packed) {
    size_t size = 0, distance = 0;
    for (size_t at = 0; at < SIZE;) {
        size_t length = longest_match(data, at, &distance);
        packed[size++] = length;
        packed[size++] = length ? distance : data[at];
        at += length ? length : 1;
    }
    return size;
}

static void unpack(const uint8_t *packed, size_t size, uint8_t *data) {
    for (size_t i = 0; i < size; i += 2) {
        if (!packed[i])
            *data++ = packed[i + 1];
        for (int length = packed[i]; length--; data++)
            *data = data[-packed[i + 1]];
    }
}

__attribute__((constructor)) static void round_trip(void) {
    uint8_t data[SIZE], packed[2 * SIZE], unpacked[SIZE];
    fill(data, UNIT);
    size_t size = pack(data, packed);
    unpack(packed, size, unpacked);
    assert(!memcmp(data, unpacked, SIZE));
    printf("%d %zu\n", UNIT, size);
}
