// Reads and writes schedules: comma-separated settings such as "tile=128x256,split=stream-k".
#include "plan/schedule.h"

#include "plan/families.h"

#include <string.h>

enum { MOST_WORDS = FAMILY_END, LARGEST_NUMBER = 1 << 20 };

// A word that a setting takes, and what it puts in the setting's field.
typedef struct {
    const char *text;
    int value;
} Word;

typedef struct {
    const char *key;
    size_t field;     // The offset of its field in a Schedule.
    const char *form; // What it takes, as an error message says it.
    int most;         // The largest number that it takes, or 0 if it takes none.
    Word words[MOST_WORDS];
} Setting;

#define FIELD(name) offsetof(Schedule, name)
#define FAMILY_LISTED(NAME, name) " '" #name "'"
#define FAMILY_WORD(NAME, name) {#name, FAMILY_##NAME},

// Tuning records store these keys, and a record with an unknown key is ignored. So a key that
// docs/schedules.md calls frozen must keep its name and its meaning.
static const Setting SETTINGS[] = {
    {"kernel", FIELD(family), "one of" EACH_FAMILY(FAMILY_LISTED), 0, {EACH_FAMILY(FAMILY_WORD)}},
    {"tile", FIELD(tile_m), "rows and columns, such as 128x256", 0, {{0}}},
    {"cluster", FIELD(cluster), "1, 2, 4, or rows and columns such as 2x1", 4, {{0}}},
    {"split",
     FIELD(limits.split),
     "none, stream-k or a count",
     LARGEST_NUMBER,
     {{"none", SPLIT_NONE}, {"stream-k", SPLIT_STREAM_K}}},
    {"store",
     FIELD(store),
     "stmatrix, smem or direct",
     0,
     {{"direct", 1 + ROUTE_DIRECT}, {"smem", 1 + ROUTE_SMEM}, {"stmatrix", 1 + ROUTE_STMATRIX}}},
    {"fixup",
     FIELD(limits.fixup),
     "owner or kernel",
     0,
     {{"owner", FIXUP_OWNER}, {"kernel", FIXUP_KERNEL}}},
    {"swap", FIELD(swap), "0 or 1", 0, {{"0", 1}, {"1", 2}}},
    {"realign", FIELD(realign), "0 or 1", 0, {{"0", 1}, {"1", 2}}},
    {"run", FIELD(run), "a count up to 64", 64, {{0}}},
    {"teams", FIELD(teams), "1 or 2", 2, {{0}}},
    {"warps", FIELD(warps), "a count up to 32", 32, {{0}}},
    {"groups", FIELD(groups), "a count up to 1024", 1024, {{0}}},
    {"stages", FIELD(stages), "a count up to 32", 32, {{0}}},
    {"depth", FIELD(depth), "a count up to 4", 4, {{0}}},
    {"slab", FIELD(slab), "8, 16, 32, 64 or 128", 128, {{0}}},
    {"ctas", FIELD(ctas), "a count up to 16", 16, {{0}}},
    {"occupancy", FIELD(limits.occupancy), "a count up to 16", 16, {{0}}},
    {"stripe", FIELD(limits.stripe), "a count", LARGEST_NUMBER, {{0}}},
    {"claim", FIELD(limits.claim), "0 or 1", 0, {{"0", 1}, {"1", 2}}},
    {"hints", FIELD(limits.hints), "a count up to 8", 8, {{0}}},
};

enum { SETTING_COUNT = sizeof SETTINGS / sizeof SETTINGS[0] };

typedef struct {
    const char *start;
    const char *end;
} Span;

static Span trimmed(const char *start, const char *end) {
    while (start < end && strchr(" \t\r\n", *start))
        start++;
    while (end > start && strchr(" \t\r\n", end[-1]))
        end--;
    return (Span){start, end};
}

static size_t length(Span span) {
    return (size_t)(span.end - span.start);
}

// How many characters of a span an error message quotes, for "%.*s".
static int shown(Span span) {
    return (int)min64((int64_t)length(span), 60);
}

static bool spells(Span span, const char *word) {
    return word && strlen(word) == length(span) && memcmp(span.start, word, length(span)) == 0;
}

// Reads a whole number from 1 to `most`. Returns 0 for anything else.
static int number(Span span, int most) {
    int value = 0;
    for (const char *c = span.start; c < span.end; c++) {
        if (*c < '0' || *c > '9' || value > most)
            return 0;
        value = value * 10 + (*c - '0');
    }
    return value <= most ? value : 0;
}

// Reads two such numbers, as in "128x256".
static bool pair(Span span, int most, int *rows, int *cols) {
    const char *x = memchr(span.start, 'x', length(span));
    *rows = x ? number((Span){span.start, x}, most) : 0;
    *cols = x ? number((Span){x + 1, span.end}, most) : 0;
    return *rows > 0 && *cols > 0;
}

static bool read_value(const Setting *setting, Span value, Schedule *schedule, int *field) {
    if (field == &schedule->tile_m)
        return pair(value, LARGEST_NUMBER, &schedule->tile_m, &schedule->tile_n);
    int rows = 0;
    int cols = 0;
    if (field == &schedule->cluster && pair(value, 4, &rows, &cols)) {
        schedule->cluster_m = rows;
        schedule->cluster = rows * cols;
        return schedule->cluster <= 4 && schedule->cluster != 3;
    }
    *field = number(value, setting->most);
    for (int i = 0; i < MOST_WORDS; i++)
        if (spells(value, setting->words[i].text))
            *field = setting->words[i].value;
    return *field != 0 && schedule->cluster != 3;
}

static tw_status read_setting(Span item, Schedule *schedule, tw_error *error) {
    const char *equals = memchr(item.start, '=', length(item));
    const Span key = trimmed(item.start, equals ? equals : item.end);
    const Span value = trimmed(equals ? equals + 1 : item.end, item.end);
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (!spells(key, setting->key))
            continue;
        int *field = (int *)((char *)schedule + setting->field);
        if (*field != 0)
            return FAIL(error, TW_ERROR_VALUE, "schedule: '%s' is set twice", setting->key);
        if (!read_value(setting, value, schedule, field))
            return FAIL(error, TW_ERROR_VALUE, "schedule: '%s' takes %s, not '%.*s'", setting->key,
                        setting->form, shown(value), value.start);
        return TW_OK;
    }
    return FAIL(
        error, TW_ERROR_VALUE,
        "schedule: unknown setting '%.*s'; the settings are tile, cluster, split, store and kernel",
        shown(key), key.start);
}

tw_status schedule_parse(const char *text, Schedule *schedule, tw_error *error) {
    *schedule = (Schedule){0};
    while (text && *text) {
        const char *end = text + strcspn(text, ",");
        const Span item = trimmed(text, end);
        if (length(item) > 0)
            TRY(read_setting(item, schedule, error));
        schedule->is_given |= length(item) > 0;
        text = *end ? end + 1 : end;
    }
    return TW_OK;
}

static void print_word(size_t field, int value, Text *text) {
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++)
        for (int i = 0; i < MOST_WORDS && setting->field == field; i++)
            if (setting->words[i].text && setting->words[i].value == value)
                text_printf(text, "%s%s=%s", field == FIELD(family) ? "" : ",", setting->key,
                            setting->words[i].text);
}

void schedule_print(const Variant *v, const Tactic *tactic, Text *text) {
    print_word(FIELD(family), v->family, text);
    text_printf(text, ",tile=%dx%d,swap=%d", v->tile_m, variant_columns(v), v->swapped);
    family_planner(v->family)->print_settings(v, text);
    if (!tactic) {
        print_word(FIELD(limits.fixup), v->fixup, text);
        return;
    }
    if (v->ctas_per_sm > 1)
        text_printf(text, ",occupancy=%d", tactic->occupancy);
    if (tactic->split > SPLIT_NONE) {
        text_printf(text, ",split=%d", tactic->split);
        print_word(FIELD(limits.fixup), v->fixup, text);
    } else {
        print_word(FIELD(limits.split), tactic->split, text);
    }
}
