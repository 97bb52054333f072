// Plans a product, and has threads take its blocks one after another until none is left.
#include "cpu/cpu.h"

#include "cpu/block.h"
#include "cpu/groups.h"
#include "cpu/indices.h"
#include "cpu/pool.h"

#include <string.h>

// Many small tasks are taken a run at a time, which leaves about this many turns for each thread.
enum { TURNS_PER_THREAD = 16 };

typedef struct {
    Plan plan;
    int64_t scratch_bytes; // for each thread
    int64_t tasks_per_turn;
    char *parts; // the sums of each part of k, after the calling thread's own scratch
    Reductions reductions;
    _Atomic int64_t parts_done;
    _Atomic int64_t next_task; // many cache lines from the plan, which every thread keeps reading
} Job;

// Blocks that are side by side run at about the same time, and share their rows of A in cache.
static Block block_of_task(const Plan *plan, int64_t task) {
    Block block = {task, 0, 0, plan->a.count, plan->b.count};
    if (plan->row_blocks == 1 && plan->col_blocks == 1)
        return block;
    block.entry = task / plan->col_blocks / plan->row_blocks;
    block.row = task / plan->col_blocks % plan->row_blocks * plan->block_rows;
    block.col = task % plan->col_blocks * plan->block_cols;
    block.rows = min64(plan->block_rows, plan->a.count - block.row);
    block.cols = min64(plan->block_cols, plan->b.count - block.col);
    return block;
}

static void run_blocks(Job *job, Worker *worker, int64_t task, int64_t end) {
    const Plan *plan = &job->plan;
    for (; task < end; task++) {
        Block block = block_of_task(plan, task);
        worker_run(worker, &block);
        if (plan->reduces)
            partials_commit(&worker->epilogue.partials, plan, &block, task, &job->reductions);
    }
}

// Whichever thread ends the last part joins them all.
static void run_parts(Job *job, Worker *worker, int64_t task, int64_t end) {
    const Plan *plan = &job->plan;
    for (; task < end; task++) {
        worker_run_part(worker, task, job->parts);
        if (atomic_fetch_add(&job->parts_done, 1) + 1 < plan_tasks(plan))
            continue;
        const Block block = block_of_task(plan, 0);
        worker_join_parts(worker, &block, job->parts);
        if (plan->reduces)
            partials_commit(&worker->epilogue.partials, plan, &block, 0, &job->reductions);
    }
}

static void run_tasks(void *context) {
    Job *job = context;
    const Plan *plan = &job->plan;
    // A worker that gets no scratch leaves the tasks to the caller, which has its own by now.
    Arena arena = {pool_scratch((size_t)job->scratch_bytes), 0};
    if (!arena.base)
        return;
    Worker worker;
    worker_place(&worker, plan, &arena);
    int64_t tasks = plan_tasks(plan);
    for (int64_t end = 0; end < tasks;) {
        int64_t task = atomic_fetch_add(&job->next_task, job->tasks_per_turn);
        end = min64(task + job->tasks_per_turn, tasks);
        if (plan->whole_entries)
            worker_run_whole(&worker, task, end);
        else if (plan->part_k > 0)
            run_parts(job, &worker, task, end);
        else
            run_blocks(job, &worker, task, end);
    }
}

static tw_status prepare(Job *job, const Machine *machine, const Problem *problem,
                         const Program *program, const tw_options *options, tw_error *error) {
    const Plan *plan = &job->plan;
    TRY(cpu_plan(problem, program, options, machine, &job->plan, error));
    job->scratch_bytes = worker_scratch_bytes(plan);
    job->reductions.ordered = plan->reduces && reductions_need_order(plan);
    job->tasks_per_turn = plan_tasks(plan);
    if (plan->threads > 1) {
        int64_t run = plan_tasks(plan) / plan->threads / TURNS_PER_THREAD;
        job->tasks_per_turn = job->reductions.ordered ? 1 : max64(run, 1);
    }
    atomic_init(&job->next_task, 0);
    atomic_init(&job->parts_done, 0);
    const int64_t parts_bytes = plan->part_k > 0 ? plan_tasks(plan) * worker_part_bytes(plan) : 0;
    char *scratch = pool_scratch((size_t)(round_up(job->scratch_bytes, CACHE_LINE) + parts_bytes));
    if (!scratch)
        return FAIL_MEMORY(error);
    job->parts = scratch + round_up(job->scratch_bytes, CACHE_LINE);
    // The rows' padding is added up too, and leftovers there could be slow subnormals.
    if (parts_bytes > 0)
        memset(job->parts, 0, (size_t)parts_bytes);
    return TW_OK;
}

// The groups, or the parts of B, run one after another, and add to the whole call's reductions.
static tw_status run_group(const Machine *machine, const Problem *whole, const Program *program,
                           const tw_options *options, const Reductions *all, int64_t group,
                           tw_error *error) {
    const Call *call = &whole->call;
    const int64_t start = call->ragged ? group_start(call, group) : 0;
    Problem part;
    Job job;
    if (call->ragged)
        group_problem(whole, group, start, group_start(call, group + 1), &part);
    else
        part_problem(whole, (int)group, &part);
    if (call_is_empty(&part.call))
        return TW_OK;
    TRY(prepare(&job, machine, &part, program, options, error));
    for (int i = 0; i < call->output_count; i++)
        if (program->signature.outputs[i].reduction != REDUCE_NONE)
            job.reductions.totals[i].view =
                call->ragged ? group_view(call, &all->totals[i].view, group, start)
                             : part_view(&all->totals[i].view, part.first_n);
    atomic_init(&job.reductions.commits, 0);
    pool_run(job.plan.threads, run_tasks, &job);
    return TW_OK;
}

static tw_status run_groups(const Machine *machine, const Problem *problem, const Program *program,
                            const tw_options *options, tw_error *error) {
    // The parts of B, of which there are two or three, count as groups.
    const int64_t groups = problem->call.ragged ? call_batches(&problem->call)
                                                : 2 + (problem->call.part_starts[1] > 0);
    Problem live = *problem;
    if (live.call.ragged == RAGGED_M)
        live.call.m = group_start(&live.call, groups);
    Reductions all;
    TRY(reductions_begin(&all, &live, program, error));
    tw_status status = TW_OK;
    for (int64_t group = 0; group < groups && status == TW_OK; group++)
        status = run_group(machine, &live, program, options, &all, group, error);
    reductions_end(&all, &live, program);
    groups_clear_rest(&problem->call, live.call.m);
    return status;
}

tw_status cpu_run_on(const Machine *machine, const Problem *problem, const Program *program,
                     const tw_options *options, tw_error *error) {
    TRY(indices_check(&problem->call, error));
    if (problem->call.ragged || call_factor(&problem->call, 1)->has_parts)
        return run_groups(machine, problem, program, options, error);
    bool empty = call_is_empty(&problem->call);
    Job job;
    if (!empty)
        TRY(prepare(&job, machine, problem, program, options, error));
    TRY(reductions_begin(&job.reductions, problem, program, error));
    if (!empty)
        pool_run(job.plan.threads, run_tasks, &job);
    reductions_end(&job.reductions, problem, program);
    return TW_OK;
}

tw_status cpu_run(const Problem *problem, const Program *program, const tw_options *options,
                  tw_error *error) {
    const Machine *machine = NULL;
    TRY(machine_find(&machine, error));
    return cpu_run_on(machine, problem, program, options, error);
}
