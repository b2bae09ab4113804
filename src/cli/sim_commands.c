#include "cli/sim_commands.h"

#include "cli/shell.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static void print_option(const char *name, const char *value)
{
    if (!value || !*value)
        return;
    printf(" --%s%c", name, *value == '-' ? '=' : ' ');
    print_quoted(value);
}

static void print_file_option(const struct sim_plan *plan, size_t run, const char *name,
                              const char *path)
{
    char own[PATH_MAX];

    if (path) {
        sim_plan_file(plan, run, path, own);
        print_option(name, own);
    }
}

static void print_command(const struct sim_plan *plan, size_t run,
                          const struct sim_options *options)
{
    const struct scenario_request *request = &plan->runs[run].request;

    print_quoted(program_invocation_name);
    fputs(" sim", stdout);
    if (request->file) {
        fputs(*request->file == '-' ? " ./" : " ", stdout);
        print_quoted(request->file);
    }
    print_option("only", request->variant);
    print_option("topology", request->topology);
    print_option("flows", request->flows);
    for (size_t i = 0; i < request->set_count; i++)
        print_option("set", request->sets[i]);
    print_option("seed", request->seed);
    print_option("name", plan->runs[run].name);
    print_file_option(plan, run, "output", options->output ? options->output : "run.json");
    print_file_option(plan, run, "csv", options->csv);
    print_file_option(plan, run, "pcap", options->pcap);
    print_option("pcap-link", options->pcap_link);
    puts(" --quiet");
}

static const char *word_of_several_lines(const struct planned_run *run)
{
    const struct scenario_request *request = &run->request;
    const char *words[] = {run->name, request->file, request->topology, request->flows};

    for (size_t i = 0; i < ARRAY_SIZE(words) + request->set_count; i++) {
        const char *word = i < ARRAY_SIZE(words) ? words[i] : request->sets[i - ARRAY_SIZE(words)];

        if (word && strchr(word, '\n'))
            return word;
    }
    return NULL;
}

int sim_commands_print(const struct sim_plan *plan, const struct sim_options *options,
                       struct refusal *why)
{
    for (size_t run = 0; run < plan->count; run++) {
        const char *word = word_of_several_lines(&plan->runs[run]);

        if (word)
            return refuse(why, EINVAL, "a command is one line, and '%.200s' is not", word);
    }
    for (size_t run = 0; run < plan->count; run++)
        print_command(plan, run, options);
    return 0;
}
