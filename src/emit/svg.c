// Draws a launch as clusters against time, by walking the same scheduler as the kernel does.
#include "emit/report.h"
#include "runtime/cost.h"

enum { LEFT = 40, TOP = 64, WIDTH = 860, HEIGHT = 528, MARGIN = 30, MOST_BARS = 64 };

typedef enum { BAR_WHOLE, BAR_PARTIAL, BAR_OWNER, BAR_KINDS } BarKind;

static const char *const COLOURS[BAR_KINDS] = {"#4c78a8", "#f2a541", "#59a14f"};
static const char *const LABELS[BAR_KINDS] = {"a whole tile", "a partial sum",
                                              "adds up a split tile"};

static void add_bar(double x, double y, double width, double height, BarKind kind, bool is_pale,
                    Text *text) {
    const char *const names[] = {"<rect x=\"", "\" y=\"", "\" width=\"", "\" height=\""};
    const double values[] = {x, y, width, height};
    for (int i = 0; i < 4; i++) {
        text_add(text, names[i]);
        text_add_fixed(text, values[i], 2);
    }
    text_printf(text, "\" fill=\"%s\" stroke=\"white\" stroke-width=\"0.5\"%s/>\n", COLOURS[kind],
                is_pale ? " fill-opacity=\"0.55\"" : "");
}

static BarKind kind_of(const Plan *plan, const Work *work) {
    const bool ends = work->end_step == plan->work.steps;
    if (ends && work->first_step == 0)
        return BAR_WHOLE;
    return ends && plan->blueprint.variant.fixup == FIXUP_OWNER ? BAR_OWNER : BAR_PARTIAL;
}

static void draw_cluster(const Plan *plan, const Partition *partition, u32 cluster, Text *text) {
    const double scale = WIDTH / (double)busiest_steps(&plan->work, &plan->tactic);
    const double height = (double)HEIGHT / partition->clusters;
    Cursor cursor = first_work(partition, cluster);
    Work work;
    double x = LEFT;
    for (int bars = 0; next_work(partition, &cursor, &work); bars++) {
        double steps = work.end_step - work.first_step;
        // Beyond this many, the whole tiles that remain are one bar.
        if (bars >= MOST_BARS && work.tile >= partition->split_tiles) {
            steps *= (double)ceil_div(partition->tiles - work.tile, partition->clusters);
            cursor.next_tile = partition->tiles;
        }
        const int64_t group = work.tile * plan->work.entries / plan->work.tiles;
        add_bar(x, TOP + cluster * height, steps * scale, height, kind_of(plan, &work),
                plan->blueprint.variant.ragged && group % 2, text);
        x += steps * scale;
    }
}

void report_svg(const Plan *chosen, Text *text) {
    // The offsets are not known, so a grouped product is drawn with the tiles that it is likely to
    // have.
    Plan likely = *chosen;
    likely.work.most_tiles = likely.work.tiles;
    likely.work.longest_steps = likely.work.steps;
    const Plan *plan = &likely;
    const Variant *v = &plan->blueprint.variant;
    text_printf(text,
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                "font-family=\"sans-serif\" "
                "font-size=\"13\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n<text "
                "x=\"%d\" y=\"22\">",
                LEFT + WIDTH + MARGIN, TOP + HEIGHT + MARGIN, LEFT);
    schedule_print(v, &plan->tactic, text);
    text_add(text, "</text>\n");
    for (int kind = 0; kind < BAR_KINDS; kind++) {
        const int x = LEFT + 160 * kind;
        add_bar(x, 36, 14, 14, (BarKind)kind, false, text);
        text_printf(text, "<text x=\"%d\" y=\"48\">%s</text>\n", x + 20, LABELS[kind]);
    }
    if (v->ragged)
        text_printf(
            text,
            "<text x=\"%d\" y=\"48\">%lld groups of average size; every other one is pale</text>\n",
            LEFT + 160 * BAR_KINDS, (long long)plan->work.entries);
    const Partition partition = partition_of(v, &plan->work, &plan->tactic);
    for (u32 cluster = 0; cluster < partition.clusters; cluster++)
        draw_cluster(plan, &partition, cluster, text);
    text_printf(
        text,
        "<text transform=\"translate(26 %d) rotate(-90)\" text-anchor=\"middle\">%d CTAs%s</text>\n"
        "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">time: %lld steps of %d in "
        "K</text>\n</svg>\n",
        TOP + HEIGHT / 2, plan->tactic.clusters * variant_cluster(v),
        variant_cluster(v) > 1 ? ", a cluster to each row" : "", LEFT + WIDTH / 2,
        TOP + HEIGHT + 20, (long long)busiest_steps(&plan->work, &plan->tactic), v->step_k);
}
