// The families of kernels. A family is a main loop: all share the scheduler and the epilogue.
#ifndef TW_RUNTIME_FAMILIES_H
#define TW_RUNTIME_FAMILIES_H

#include <stdbool.h>

// The runtime, the planner and the generator each make a table from this list. The planner asks the
// families in this order.
#define EACH_FAMILY(X) X(HOPPER, hopper) X(PORTABLE, portable) X(DOT, dot)

#define FAMILY_CODE(NAME, name) FAMILY_##NAME,
typedef enum { FAMILY_ANY, EACH_FAMILY(FAMILY_CODE) FAMILY_END } Family;

// The family's name, as schedules and kernels' names spell it.
static inline const char *family_name(int family) {
#define FAMILY_NAME(NAME, name) [FAMILY_##NAME] = #name,
    static const char *const NAMES[FAMILY_END] = {EACH_FAMILY(FAMILY_NAME)};
    return NAMES[family];
}

// What the launcher and the cost model need to know about a family. Times are in clocks.
typedef struct Model Model;
typedef struct {
    bool uses_tma;           // It needs tensor maps, barriers, and copies of unaligned factors.
    bool has_small_ctas;     // Several CTAs fit on an SM, and pile up there if they start early.
    bool copies_whole_tiles; // It writes zeros for the rows past M and the columns past N.
    double (*step_time)(const Model *model);      // The time of one step of K.
    double (*next_tile_time)(const Model *model); // The time lost between two tiles.
    double (*launch_time)(const Model *model);    // The time that any launch takes.
    double (*dram_slowdown)(const Model *model);  // It is 1 for loads at DRAM's full rate.
} FamilyModel;

const FamilyModel *hopper_model(void);
const FamilyModel *portable_model(void);
const FamilyModel *dot_model(void);

static inline const FamilyModel *family_model(int family) {
#define MODEL_ROW(NAME, name) [FAMILY_##NAME] = name##_model,
    static const FamilyModel *(*const MODELS[FAMILY_END])(void) = {EACH_FAMILY(MODEL_ROW)};
    return MODELS[family]();
}

#endif
