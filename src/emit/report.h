// Tells a person, or a program, what the planner chose and why.
#ifndef TW_EMIT_REPORT_H
#define TW_EMIT_REPORT_H

#include "plan/set.h"

// plans[0] is the choice, and the others are the runners-up.
void report_plans(const Task *task, const Plan *plans, int count, bool json, Text *text);
void report_set(const Task *task, const Domain *domain, const SetPlan *set, bool json, Text *text);

// Draws each cluster's work against time.
void report_svg(const Plan *chosen, Text *text);

#endif
