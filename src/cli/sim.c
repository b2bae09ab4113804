#include "cli/commands.h"
#include "cli/sim_commands.h"
#include "cli/sim_outputs.h"
#include "cli/sim_pool.h"
#include "os/log.h"
#include "os/quantity.h"
#include "os/settings_table.h"
#include "sim/output/capture.h"
#include "sim/output/flow_csv.h"
#include "sim/output/stored_runs.h"
#include "sim/output/summary.h"
#include "sim/simulation.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

static int print_help(void)
{
    puts("Usage: uhca sim [SCENARIO.yaml] [--topology TOPOLOGY] [--flows FLOWS] [OPTION...]\n\n"
         "Runs flows over a simulated InfiniBand, RoCE or TCP fabric, packet by packet.\n");
    sim_options_print_help(FOR_SIM);
    puts("\nThe main settings: link (roce, roce-v1, ib, iwarp, tcp), rate, delay, mtu, cc, pfc,\n"
         "loss and recovery. It exits with 1 if a flow did not complete, and 2 for bad input.\n\n"
         "Examples:\n"
         "  uhca sim --topology star:hosts=65 --flows incast:senders=64,size=2MB --set cc=dcqcn\n"
         "  uhca sim --topology fat-tree:k=4 --flows allreduce:size=64MiB \\\n"
         "           --sweep link=ib,roce,iwarp,tcp --report links.html\n"
         "  uhca sim examples/scenarios/victim-flow.yaml --csv flows.csv\n"
         "  uhca sim my.yaml --sweep seed=1,2,3 --print-commands | parallel\n"
         "  uhca report run-*.json --report sweep.html");
    return EXIT_DONE;
}

static int print_keys(void)
{
    struct scenario_key_help key;
    const char *section = "";

    for (size_t i = 0; scenario_describe_key(i, &key); i++) {
        if (strcmp(key.section, section))
            printf("%s%s\n", i ? "\n" : "", section = key.section);
        printf("  %-24s default: %s\n      %s\n", key.name, key.fallback, key.help);
    }
    putchar('\n');
    scenario_print_generators(stdout);
    return EXIT_DONE;
}

static int check_options(const struct sim_options *options, uint64_t *threads, struct refusal *why)
{
    struct complaint complaint;
    cpu_set_t cores;

    *threads = sched_getaffinity(0, sizeof cores, &cores) ? 1 : (uint64_t)CPU_COUNT(&cores);
    if (options->files.count > 1)
        return refuse(why, EINVAL, "sim takes one scenario, so what is '%.200s'?%s",
                      options->files.words[1],
                      strchr(options->files.words[1], '=') ? " Put --set before it." : "");
    if (options->pcap_link && !options->pcap)
        return refuse(why, EINVAL, "--pcap-link needs --pcap FILE");
    if (options->prints_commands && (options->report || options->json))
        return refuse(why, EINVAL,
                      "--print-commands runs nothing; give %s to 'uhca report' afterwards",
                      options->report ? "--report" : "--json");
    if (options->jobs && !parse_count(options->jobs, 1, MAX_RUNS, threads, &complaint))
        return refuse(why, EINVAL, "--jobs: %.300s", complaint.text);
    return 0;
}

// Each is said once, however many runs have it.
static void print_notes(const struct scenario *scenario, json_t *said)
{
    for (uint32_t i = 0; i < scenario->note_count; i++) {
        if (!json_object_get(said, scenario->notes[i]))
            log_always("note: %s", scenario->notes[i]);
        json_object_set_new_nocheck(said, scenario->notes[i], json_true());
    }
}

static int check_files(const struct sim_work *work, size_t run, const struct scenario *scenario,
                       const struct sim_outputs *outputs, struct refusal *why)
{
    const struct sim_options *options = work->options;
    struct sim_outputs capture = {0};
    char path[PATH_MAX];
    uint32_t link;
    int error = options->pcap ? capture_find_link(scenario, options->pcap_link, &link, why) : 0;

    if (!error && options->pcap && !options->prints_commands) {
        sim_plan_file(work->plan, run, options->pcap, path);
        error = output_file_open(capture.files, path, why);
    }
    if (!error)
        error = sim_outputs_spare(outputs, capture.files->target, "another output", why);
    for (uint32_t i = 0; !error && i < scenario->file_count; i++) {
        error = sim_outputs_spare(outputs, scenario->files[i], "an input", why);
        if (!error)
            error = sim_outputs_spare(&capture, scenario->files[i], "an input", why);
    }
    sim_outputs_close(&capture);
    return error;
}

// A mistake in the last run must not wait for the others. Leaves the first run's scenario loaded.
static bool check_runs(const struct sim_work *work, const struct sim_outputs *outputs)
{
    json_t *said = json_object();
    struct refusal why;
    int error = 0;

    for (size_t run = 0; !error && run < work->plan->count; run++) {
        struct scenario other, *scenario = run ? &other : work->first;

        error = scenario_load(&work->plan->runs[run].request, scenario, &why);
        if (!error) {
            print_notes(scenario, said);
            error = check_files(work, run, scenario, outputs, &why);
            if (!error && (work->plan->count > 1 || work->options->prints_commands))
                error = simulation_check(scenario, &why);
            if (error || run)
                scenario_free(scenario);
        }
        if (error)
            sim_log_refusal(&work->plan->runs[run], &why);
        if (error && run)
            scenario_free(work->first);
    }
    json_decref(said);
    return !error;
}

static int refused(const struct refusal *why)
{
    log_always("%s", why->text);
    return EXIT_USAGE;
}

static int carry_out(struct sim_work *work, struct sim_outputs *outputs)
{
    struct refusal why;

    if (!work->options->prints_commands && sim_outputs_open(outputs, work->options, &why))
        return refused(&why);
    if (!check_runs(work, outputs))
        return EXIT_USAGE;
    if (work->options->prints_commands) {
        scenario_free(work->first);
        return sim_commands_print(work->plan, work->options, &why) ? refused(&why) : EXIT_DONE;
    }
    work->csv = outputs->files[OUTPUT_CSV].stream;
    if (work->csv)
        flow_csv_write_header(work->csv);

    int status = sim_pool_run(work);
    bool are_written =
        json_array_size(work->runs) && sim_outputs_finish(outputs, work->options, work->runs);

    if (status == EXIT_DONE && (!are_written || count_failed_runs(work->runs)))
        return EXIT_FAILED;
    return status;
}

static int simulate(const struct sim_options *options)
{
    struct sim_plan plan;
    struct sim_outputs outputs = {0};
    struct scenario first;
    struct sim_work work = {.options = options, .plan = &plan, .first = &first};
    struct refusal why;

    if (check_options(options, &work.threads, &why))
        return refused(&why);
    work.runs = json_array();

    int status = sim_plan_make(options, &plan, &why) ? refused(&why) : carry_out(&work, &outputs);

    json_decref(work.runs);
    sim_outputs_close(&outputs);
    sim_plan_free(&plan);
    return status;
}

int command_sim(char **words)
{
    struct sim_options options;
    enum options_result result = sim_options_parse(words, FOR_SIM, &options);
    int status = EXIT_USAGE;

    if (result == OPTIONS_HELP)
        status = print_help();
    else if (!*words)
        log_always("sim needs a scenario, or --topology and --flows; see 'uhca sim --help'");
    else if (result == OPTIONS_GOOD)
        status = options.lists_keys ? print_keys() : simulate(&options);
    sim_options_free(&options);
    return status;
}
