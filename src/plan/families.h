// What the planner needs from each family of kernels.
#ifndef TW_PLAN_FAMILIES_H
#define TW_PLAN_FAMILIES_H

#include "plan/blueprint.h"

typedef struct BlueprintSearch BlueprintSearch;

typedef struct {
    // Offers the blueprints of the family's menu, or those that the schedule asks for.
    void (*offer)(BlueprintSearch *search);
    // Adds the settings of a schedule that only this family has, each after a comma.
    void (*print_settings)(const Variant *variant, Text *schedule);
    // The most instructions that the epilogue may be unrolled into, if the kernel is to compile
    // within about a second.
    int unroll_budget;
    bool stores_directly; // Its results are too few to be worth staging in shared memory.
    bool swaps_packed;    // It takes packed weights as its A, and not as its B.
} FamilyPlanner;

// The unroll_budget, in instructions, of a family whose main loop is quick to compile.
enum { WHOLE_UNROLL_BUDGET = 1800 };

// Each is defined in the file that has its family's name.
#define DECLARE_PLANNER(NAME, name) extern const FamilyPlanner NAME##_PLANNER;
EACH_FAMILY(DECLARE_PLANNER)

static inline const FamilyPlanner *family_planner(int family) {
#define PLANNER_ROW(NAME, name) [FAMILY_##NAME] = &NAME##_PLANNER,
    static const FamilyPlanner *const PLANNERS[FAMILY_END] = {EACH_FAMILY(PLANNER_ROW)};
    return PLANNERS[family];
}

#endif
