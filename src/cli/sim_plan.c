#include "cli/sim_plan.h"

#include "sim/input/values.h"
#include "sim/output/output_file.h"
#include "sim/output/stored_runs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_PATH = 4000 }; // leaves room for a run's number

// One key of --sweep.
struct axis {
    char *sets[MAX_RUNS]; // KEY=VALUE
    size_t count;
};

static bool have_same_key(const char *a, const char *b)
{
    char first[64], second[64];

    snprintf(first, sizeof first, "%.*s", (int)strcspn(a, "="), a);
    snprintf(second, sizeof second, "%.*s", (int)strcspn(b, "="), b);
    return same_word(first, second);
}

static bool is_fixed(const struct sim_options *options, const char *set)
{
    for (size_t i = 0; i < options->sets.count; i++) {
        if (have_same_key(options->sets.words[i], set))
            return true;
    }
    return (options->topology && have_same_key("topology=", set)) ||
           (options->flows && have_same_key("flows=", set)) ||
           (options->seed && have_same_key("seed=", set));
}

static struct axis *find_axis(const struct sim_plan *plan, const char *set)
{
    for (size_t i = 0; i < plan->axis_count; i++) {
        if (have_same_key(plan->axes[i].sets[0], set))
            return &plan->axes[i];
    }
    return NULL;
}

static int too_many(struct refusal *why)
{
    return refuse(why, E2BIG, "a sweep may have at most %d runs", MAX_RUNS);
}

// A generator has commas of its own, so those are parted by semicolons.
static int add_sweep(struct sim_plan *plan, const char *sweep, struct refusal *why)
{
    const char *values = strchr(sweep, '=') + 1, *separator = strpbrk(values, ";=") ? ";" : ",";
    struct axis *axis = find_axis(plan, sweep);

    if (!axis)
        axis = &plan->axes[plan->axis_count++];
    for (const char *value = values;; value++) {
        value += strspn(value, " ");

        int length = (int)strcspn(value, separator);
        char *set;

        if (!length)
            return refuse(why, EINVAL, "--sweep %.200s has an empty value", sweep);
        if (axis->count == MAX_RUNS)
            return too_many(why);
        if (asprintf(&set, "%.*s%.*s", (int)(values - sweep), sweep, length, value) < 0)
            return refuse(why, ENOMEM, "out of memory");
        axis->sets[axis->count++] = set;
        value += length;
        if (!*value)
            return 0;
    }
}

static void add_to_name(FILE *name, const char *part)
{
    if (part)
        fprintf(name, "%s%s", ftell(name) ? ", " : "", part);
}

// What the command line sets or sweeps takes the place of the file's sweep of that key.
static bool fill_run(const struct sim_options *options, const struct sim_plan *plan,
                     const struct scenario_variant *variant, size_t combination,
                     struct planned_run *run)
{
    size_t length, count = 0, period = 1;
    const char **sets =
        calloc(variant->set_count + options->sets.count + plan->axis_count + 1, sizeof *sets);
    FILE *name = sets ? open_memstream(&run->name, &length) : NULL;

    run->request = (struct scenario_request){.file = options->files.words[0],
                                             .variant = variant->name,
                                             .topology = options->topology,
                                             .flows = options->flows,
                                             .sets = sets,
                                             .seed = options->seed};
    if (!name)
        return false;
    add_to_name(name, options->name ? options->name : variant->name);
    for (uint32_t i = 0; i < variant->set_count; i++) {
        if (!is_fixed(options, variant->sets[i]) && !find_axis(plan, variant->sets[i]))
            add_to_name(name, sets[count++] = variant->sets[i]);
    }
    for (size_t i = 0; i < options->sets.count; i++)
        sets[count++] = options->sets.words[i];
    for (size_t i = 0; i < plan->axis_count; i++)
        period *= plan->axes[i].count;
    for (const struct axis *axis = plan->axes; axis < plan->axes + plan->axis_count; axis++) {
        period /= axis->count;
        add_to_name(name, sets[count++] = axis->sets[combination / period % axis->count]);
    }
    run->request.set_count = count;
    return fclose(name) == 0;
}

static void free_run(struct planned_run *run)
{
    free(run->name);
    free((void *)run->request.sets);
    *run = (struct planned_run){0};
}

static bool is_repeat(const struct sim_plan *plan, const struct planned_run *run)
{
    for (const struct planned_run *other = plan->runs; other < run; other++) {
        if (strcmp(other->name, run->name) == 0)
            return true;
    }
    return false;
}

static int add_runs(const struct sim_options *options, struct sim_plan *plan,
                    const struct scenario_variant *variant, size_t combinations,
                    struct refusal *why)
{
    if (options->only && (!variant->name || strcmp(variant->name, options->only)))
        return 0;
    for (size_t i = 0; i < combinations; i++) {
        struct planned_run *run = &plan->runs[plan->count++];

        if (!fill_run(options, plan, variant, i, run))
            return refuse(why, ENOMEM, "out of memory");
        if (is_repeat(plan, run))
            free_run(&plan->runs[--plan->count]);
        if (plan->count > MAX_RUNS)
            return too_many(why);
    }
    return 0;
}

static int refuse_only(const char *only, const struct scenario_variants *variants,
                       struct refusal *why)
{
    char names[256] = "";
    const char *last = "";

    for (uint32_t i = 0; i < variants->count && variants->list[i].name; i++) {
        size_t used = strlen(names);

        if (strcmp(variants->list[i].name, last))
            snprintf(names + used, sizeof names - used, "%s'%s'", used ? ", " : "",
                     variants->list[i].name);
        last = variants->list[i].name;
    }
    return refuse(why, EINVAL, "--only %.80s: the scenario's 'compare' has %s", only,
                  *names ? names : "no entries");
}

static int read_sweeps(const struct sim_options *options, struct sim_plan *plan,
                       size_t *combinations, struct refusal *why)
{
    for (size_t i = 0; i < options->sweeps.count; i++) {
        const char *sweep = options->sweeps.words[i];
        int error =
            is_fixed(options, sweep)
                ? refuse(why, EINVAL, "--sweep %.200s: that key is given a value too", sweep)
                : add_sweep(plan, sweep, why);

        if (error)
            return error;
    }
    *combinations = 1;
    for (size_t i = 0; i < plan->axis_count; i++) {
        *combinations *= plan->axes[i].count;
        if (*combinations > MAX_RUNS)
            return too_many(why);
    }
    return 0;
}

static int check_path(const char *option, const char *path, struct refusal *why)
{
    if (path && strlen(path) > LONGEST_PATH)
        return refuse(why, ENAMETOOLONG, "--%s: the path is longer than %d bytes", option,
                      LONGEST_PATH);
    return 0;
}

int sim_plan_make(const struct sim_options *options, struct sim_plan *plan, struct refusal *why)
{
    const struct scenario_variants *variants = &plan->variants;
    size_t combinations = 0;

    *plan = (struct sim_plan){.runs = calloc(MAX_RUNS + 1, sizeof *plan->runs),
                              .axes = calloc(options->sweeps.count + 1, sizeof *plan->axes)};
    if (!plan->runs || !plan->axes)
        return refuse(why, ENOMEM, "out of memory");

    int error = read_sweeps(options, plan, &combinations, why);

    if (!error)
        error = check_path("output", options->output, why);
    if (!error)
        error = check_path("csv", options->csv, why);
    if (!error)
        error = check_path("pcap", options->pcap, why);
    if (!error && options->files.count)
        error = scenario_read_variants(options->files.words[0], &plan->variants, why);
    if (!error && !variants->count)
        error = add_runs(options, plan, &(struct scenario_variant){0}, combinations, why);
    for (uint32_t i = 0; !error && i < variants->count; i++)
        error = add_runs(options, plan, &variants->list[i], combinations, why);
    if (error)
        return error;
    if (plan->count > 1 && (is_standard_output(options->pcap) ||
                            (options->prints_commands && (is_standard_output(options->output) ||
                                                          is_standard_output(options->csv)))))
        return refuse(why, EINVAL, "each run writes its own file, so that cannot be '-'");
    if (options->name && !options->only && variants->count > 1 && variants->list[0].name)
        return refuse(why, EINVAL, "--name would rename every entry of 'compare'; add --only");
    return plan->count ? 0 : refuse_only(options->only, variants, why);
}

void sim_plan_free(struct sim_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        free_run(&plan->runs[i]);
    for (size_t i = 0; i < plan->axis_count; i++) {
        for (size_t j = 0; j < plan->axes[i].count; j++)
            free(plan->axes[i].sets[j]);
    }
    free(plan->runs);
    free(plan->axes);
    scenario_free_variants(&plan->variants);
}

void sim_plan_file(const struct sim_plan *plan, size_t run, const char *path, char own[PATH_MAX])
{
    const char *dot = strrchr(path, '.');
    int digits = snprintf(NULL, 0, "%zu", plan->count);

    if (!dot || strchr(dot, '/'))
        dot = path + strlen(path);
    if (plan->count == 1)
        snprintf(own, PATH_MAX, "%s", path);
    else
        snprintf(own, PATH_MAX, "%.*s-%0*zu%s", (int)(dot - path), path, digits, run + 1, dot);
}
