#include "cli/sim_options.h"

#include "os/log.h"
#include "os/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FOR_ALL_THREE = FOR_SIM | FOR_REPORT | FOR_FABRIC };

enum option_kind { OPTION_FLAG, OPTION_TEXT, OPTION_LIST };

#define FIELD(name) offsetof(struct sim_options, name)

static const struct option {
    const char *name, *value;
    enum option_kind kind;
    unsigned commands;
    size_t field;
    const char *help;
} table[] = {
    {"topology", "TOPOLOGY", OPTION_TEXT, FOR_SIM | FOR_FABRIC, FIELD(topology),
     "a file, or a generator such as fat-tree:k=8"},
    {"flows", "FLOWS", OPTION_TEXT, FOR_SIM | FOR_FABRIC, FIELD(flows),
     "a file, or a generator such as permutation:size=2MB"},
    {"set", "KEY=VALUE", OPTION_LIST, FOR_SIM | FOR_FABRIC, FIELD(sets),
     "change a setting; may be repeated"},
    {"seed", "N", OPTION_TEXT, FOR_SIM, FIELD(seed), "the same seed gives the same output"},
    {"seed", "N", OPTION_TEXT, FOR_FABRIC, FIELD(seed), "for the fabric's random choices"},
    {"keys", "", OPTION_FLAG, FOR_SIM, FIELD(lists_keys), "list the settings and the generators"},
    {"sweep", "KEY=A,B,...", OPTION_LIST, FOR_SIM, FIELD(sweeps),
     "run with each value, side by side; repeat it for all combinations"},
    {"only", "NAME", OPTION_TEXT, FOR_SIM, FIELD(only),
     "run one entry of the scenario's 'compare'"},
    {"name", "NAME", OPTION_TEXT, FOR_SIM, FIELD(name), "what this run is called"},
    {"name", "NAME", OPTION_TEXT, FOR_FABRIC, FIELD(name),
     "what 'uhca run --fabric' and 'uhca fabricctl' call it; required"},
    {"jobs", "N", OPTION_TEXT, FOR_SIM, FIELD(jobs), "runs at a time (default: one for each core)"},
    {"print-commands", "", OPTION_FLAG, FOR_SIM, FIELD(prints_commands),
     "print a command for each run instead, for Slurm or GNU parallel"},
    {"json", "", OPTION_FLAG, FOR_ALL_THREE, FIELD(json), "print JSON instead of the summary"},
    {"output", "FILE.json", OPTION_TEXT, FOR_ALL_THREE, FIELD(output), "save that JSON"},
    {"report", "FILE.html", OPTION_TEXT, FOR_ALL_THREE, FIELD(report),
     "write a report with charts, as one page that needs nothing else"},
    {"csv", "FILE.csv", OPTION_TEXT, FOR_SIM | FOR_FABRIC, FIELD(csv), "write a row for each flow"},
    {"pcap", "FILE.pcapng", OPTION_TEXT, FOR_SIM, FIELD(pcap), "capture a link, for Wireshark"},
    {"pcap-link", "LINK", OPTION_TEXT, FOR_SIM, FIELD(pcap_link),
     "NODE:NODE or an index (default: where the first flow arrives)"},
    {"quiet", "", OPTION_FLAG, FOR_ALL_THREE, FIELD(quiet), "no summary, no progress bar"},
};

static const struct option *find_option(const char *word, enum sim_command command)
{
    int dashes = (int)strspn(word, "-"), length = (int)strcspn(word, "=");
    char name[64];
    struct nearest_word nearest = {.typed = name};

    snprintf(name, sizeof name, "%.*s", length - dashes, word + dashes);
    for (const struct option *option = table; option < table + ARRAY_SIZE(table); option++) {
        if (!(option->commands & command))
            continue;
        if (dashes == 2 && strcmp(option->name, name) == 0)
            return option;
        nearest_word_offer(&nearest, option->name);
    }
    if (command != FOR_REPORT && nearest.distance > 1)
        log_always("unknown option '%.*s'; did you mean '--%s', or '--set %s=...'?", length, word,
                   nearest.word, name);
    else
        log_always("unknown option '%.*s'; did you mean '--%s'?", length, word, nearest.word);
    return NULL;
}

static bool take_value(const struct option *option, const char *value, void *field)
{
    struct word_list *list = field;
    const char **text = field;

    if (!value || !*value || (option->kind == OPTION_LIST && strcspn(value, "=") == 0) ||
        (option->kind == OPTION_LIST && !strchr(value, '='))) {
        log_always("--%s needs a value: %s", option->name, option->value);
        return false;
    }
    if (option->kind == OPTION_LIST) {
        list->words[list->count++] = value;
    } else if (*text) {
        log_always("--%s is given twice", option->name);
        return false;
    } else {
        *text = value;
    }
    return true;
}

static bool take_option(char ***words, enum sim_command command, struct sim_options *options)
{
    const char *word = *(*words)++, *value = strchr(word, '=');
    const struct option *option = find_option(word, command);

    if (!option)
        return false;

    void *field = (char *)options + option->field;

    if (option->kind == OPTION_FLAG) {
        *(bool *)field = true;
        if (value)
            log_always("--%s takes no value", option->name);
        return !value;
    }
    if (value)
        value++;
    else if (**words && strncmp(**words, "--", 2))
        value = *(*words)++;
    return take_value(option, value, field);
}

enum options_result sim_options_parse(char **words, enum sim_command command,
                                      struct sim_options *options)
{
    size_t room = 1;

    while (words[room - 1])
        room++;

    const char **lists = calloc(3 * room, sizeof *lists);

    *options = (struct sim_options){.files.words = lists};
    if (!lists) {
        log_always("out of memory");
        return OPTIONS_BAD;
    }
    options->sets.words = lists + room;
    options->sweeps.words = lists + 2 * room;
    for (bool takes_options = true; *words;) {
        if (!takes_options || **words != '-')
            options->files.words[options->files.count++] = *words++;
        else if (option_is_help(*words))
            return OPTIONS_HELP;
        else if (strcmp(*words, "--") == 0)
            takes_options = false, words++;
        else if (!take_option(&words, command, options))
            return OPTIONS_BAD;
    }
    return OPTIONS_GOOD;
}

void sim_options_free(struct sim_options *options)
{
    free(options->files.words);
}

void sim_options_print_help(enum sim_command command)
{
    puts("Options:");
    for (const struct option *option = table; option < table + ARRAY_SIZE(table); option++) {
        if (option->commands & command)
            printf("  --%s %-*s %s\n", option->name, 19 - (int)strlen(option->name), option->value,
                   option->help);
    }
}
