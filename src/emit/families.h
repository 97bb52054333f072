// What the generator needs from each family of kernels.
#ifndef TW_EMIT_FAMILIES_H
#define TW_EMIT_FAMILIES_H

#include "base/amalgam.h"
#include "emit/constant.h"
#include "plan/blueprint.h"

typedef struct {
    // Those that only this family's device code reads.
    void (*write_constants)(const Blueprint *blueprint, Text *source);
    void (*add_main_loop)(const Blueprint *blueprint, Amalgam *files);
} FamilyWriter;

// Each is defined in the file that has its family's name.
#define DECLARE_WRITER(NAME, name) extern const FamilyWriter NAME##_WRITER;
EACH_FAMILY(DECLARE_WRITER)

static inline const FamilyWriter *family_writer(int family) {
#define WRITER_ROW(NAME, name) [FAMILY_##NAME] = &NAME##_WRITER,
    static const FamilyWriter *const WRITERS[FAMILY_END] = {EACH_FAMILY(WRITER_ROW)};
    return WRITERS[family];
}

#endif
