/* The ALP's calling convention and structures, as a C compiler lays them out. It writes down what it is given. */
#include <stdint.h>
#include <string.h>

#pragma pack(push, 1)
typedef struct { int32_t width, first_row, rows; uint8_t bitmap[16384]; } Mask;
typedef struct { int32_t offset, size; uint32_t frames[4096]; } Table;
#pragma pack(pop)

#define DEVICE 0x80000001u /* with the top bit set, a signed type would show */
#define SEQUENCE 0xC0000002u
#define CHECK(condition) if (!(condition)) return 1003

static Mask mask;
static Table table;
static int32_t mask_select, picture, synch_width, frames_put, mirrors_on, starts, freed;

int32_t AlpDevAlloc(int32_t serial, int32_t flag, uint32_t *device) { *device = DEVICE; return serial ? 1001 : flag; }
int32_t AlpDevHalt(uint32_t device) { CHECK(device == DEVICE); return 0; }
int32_t AlpDevFree(uint32_t device) { CHECK(device == DEVICE); freed++; return 0; }
int32_t AlpDevControl(uint32_t device, int32_t kind, int32_t value) { CHECK(device == DEVICE); return 0; }
int32_t AlpProjControl(uint32_t device, int32_t kind, int32_t value) { CHECK(device == DEVICE); return 0; }
int32_t AlpSeqFree(uint32_t device, uint32_t sequence) { CHECK(sequence == SEQUENCE); return 0; }
int32_t AlpProjStart(uint32_t device, uint32_t sequence) { CHECK(sequence == SEQUENCE); starts++; return 0; }

int32_t AlpDevInquire(uint32_t device, int32_t kind, int32_t *out) {
    switch (kind) {
    case 2000: *out = 4242; return 0;
    case 2003: *out = 87381; return 0;
    case 2016: *out = 0; return 0;
    case 2021: *out = 4; return 0;
    case 2057: *out = 768; return 0;
    case 2058: *out = 1024; return 0;
    case 2050: *out = -5 * 256; return 0;
    case 2051: *out = 41 * 256 + 128; return 0;
    case 2052: *out = -128 * 256; return 0;        /* a broken sensor */
    case 2145: case 2146: case 2147: return 1013;  /* an older board */
    }
    return 1005;
}

int32_t AlpProjInquire(uint32_t device, int32_t kind, int32_t *out) { *out = kind == 2400 ? 1201 : 8; return 0; }
int32_t AlpSeqAlloc(uint32_t device, int32_t planes, int32_t frames, uint32_t *out) { *out = SEQUENCE; return 0; }

int32_t AlpSeqControl(uint32_t device, uint32_t sequence, int32_t kind, int32_t value) {
    CHECK(sequence == SEQUENCE);
    if (kind == 2134) mask_select = value;
    return 0;
}

int32_t AlpSeqInquire(uint32_t device, uint32_t sequence, int32_t kind, int32_t *out) {
    *out = kind == 2134 ? mask_select : 44;
    return 0;
}

int32_t AlpSeqTiming(uint32_t device, uint32_t sequence, int32_t lit, int32_t period, int32_t delay, int32_t width,
                     int32_t trigger_delay) {
    picture = period, synch_width = width;
    return delay || trigger_delay ? 1005 : 0;
}

int32_t AlpSeqPut(uint32_t device, uint32_t sequence, int32_t first, int32_t count, const uint8_t *data) {
    CHECK(first == frames_put && count > 0);
    for (int64_t n = 0; n < (int64_t)count * 98304; n++) mirrors_on += __builtin_popcount(data[n]);
    frames_put += count;
    return 0;
}

int32_t AlpProjControlEx(uint32_t device, int32_t kind, const void *data) {
    if (kind == 2351) memcpy(&mask, data, sizeof mask);
    else if (kind == 2326) memcpy(&table, data, sizeof table);
    else return 1005;
    return 0;
}

void Report(int32_t *out, uint8_t *bitmap) {
    int32_t facts[] = {sizeof(Mask), sizeof(Table), mask_select, mask.width, mask.first_row, mask.rows, table.offset,
                       table.size, table.frames[0], table.frames[1], picture, synch_width, frames_put, mirrors_on,
                       starts, freed};
    memcpy(out, facts, sizeof facts);
    memcpy(bitmap, mask.bitmap, 1536);
}
