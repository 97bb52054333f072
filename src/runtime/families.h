// The families of kernels. A family is a main loop: all share the scheduler and the epilogue.
#ifndef TW_RUNTIME_FAMILIES_H
#define TW_RUNTIME_FAMILIES_H

// The runtime, the planner and the generator each make a table from this list. The planner asks the
// families in this order.
#define EACH_FAMILY(X) X(HOPPER, hopper) X(PORTABLE, portable) X(DOT, dot)

#define FAMILY_CODE(NAME, name) FAMILY_##NAME,
typedef enum { FAMILY_ANY, EACH_FAMILY(FAMILY_CODE) FAMILY_END } Family;

// As schedules and kernels' names spell it.
static inline const char *family_name(int family) {
#define FAMILY_NAME(NAME, name) [FAMILY_##NAME] = #name,
    static const char *const NAMES[FAMILY_END] = {EACH_FAMILY(FAMILY_NAME)};
    return NAMES[family];
}

#endif
