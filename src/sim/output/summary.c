#include "sim/output/summary.h"

#include "sim/output/run_json.h"
#include "sim/output/terminal.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define SAFE(object, path) phrase_safe(text_at(object, path)).text
#define COUNT(object, path) phrase_count(number_at(object, path)).text

static bool is_common(const json_t *runs, const char *path)
{
    for (size_t i = 1; i < json_array_size(runs); i++) {
        if (!json_equal(member(json_array_get(runs, 0), path),
                        member(json_array_get(runs, i), path)))
            return false;
    }
    return true;
}

static void print_line(const struct terminal *terminal, const char *label, const char *format, ...)
    PRINTF_LIKE(3, 4);

static void print_line(const struct terminal *terminal, const char *label, const char *format, ...)
{
    va_list arguments;

    fprintf(terminal->stream, "  %s%-16s%s ", terminal->dim, label, terminal->plain);
    va_start(arguments, format);
    vfprintf(terminal->stream, format, arguments);
    va_end(arguments);
    fputc('\n', terminal->stream);
}

static void print_main_settings(const struct terminal *terminal, const json_t *runs)
{
    static const char *const keys[] = {"link", "rate", "delay",    "mtu",
                                       "cc",   "pfc",  "recovery", "seed"};
    const json_t *run = json_array_get(runs, 0);
    struct phrase line = {{0}};

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        struct phrase path = phrase("settings.%s", keys[i]);

        if (member(run, path.text) && is_common(runs, path.text))
            line = phrase("%s %s=%s", line.text, keys[i], SAFE(run, path.text));
    }
    if (*line.text)
        print_line(terminal, "Settings", "%s", line.text + 1);
}

// What all the runs have in common.
static void print_heading(const struct terminal *terminal, const json_t *runs)
{
    const json_t *run = json_array_get(runs, 0);
    bool has_title = *text_at(run, "scenario") && is_common(runs, "scenario");
    bool has_name = *text_at(run, "name") && json_array_size(runs) == 1;

    if (has_title || has_name)
        fprintf(terminal->stream, "%s%s%s%s%s\n\n", terminal->bold,
                has_title ? SAFE(run, "scenario") : "", has_title && has_name ? ": " : "",
                has_name ? SAFE(run, "name") : "", terminal->plain);
    if (is_common(runs, "topology"))
        print_line(terminal, "Fabric", "%s: %s, %s, %s", SAFE(run, "topology.name"),
                   phrase_plural(number_at(run, "topology.hosts"), "host", "hosts").text,
                   phrase_plural(number_at(run, "topology.switches"), "switch", "switches").text,
                   phrase_plural(number_at(run, "topology.links"), "link", "links").text);
    if (is_common(runs, "workload") && is_common(runs, "flows") && number_at(run, "flows") > 0)
        print_line(terminal, "Workload", "%s: %s", SAFE(run, "workload"),
                   phrase_plural(number_at(run, "flows"), "flow", "flows").text);
    print_main_settings(terminal, runs);
}

static void print_spread(const struct terminal *terminal, const char *label, const json_t *spread,
                         struct phrase (*say)(double))
{
    print_line(terminal, label, "median %s, p99 %s, max %s", say(number_at(spread, "p50")).text,
               say(number_at(spread, "p99")).text, say(number_at(spread, "max")).text);
}

static void print_latency(const struct terminal *terminal, const json_t *parts)
{
    double wire = number_at(parts, "wire"), host = number_at(parts, "host");
    double queueing = number_at(parts, "queueing"), again = number_at(parts, "retransmission");
    double whole = wire + host + queueing + again;

    if (whole > 0)
        print_line(terminal, "Time spent", "wire %s, hosts %s, queueing %s, retransmission %s",
                   phrase_percent(wire / whole).text, phrase_percent(host / whole).text,
                   phrase_percent(queueing / whole).text, phrase_percent(again / whole).text);
}

static void print_packets(const struct terminal *terminal, const json_t *run)
{
    struct phrase causes = {{0}};
    const char *cause;
    json_t *count;

    json_object_foreach (member(run, "drops_by_cause"), cause, count) {
        causes = phrase("%s%s %s %s", causes.text, *causes.text ? "," : "",
                        phrase_count(json_number_value(count)).text, phrase_safe(cause).text);
    }
    print_line(terminal, "Data packets", "%s, of which %s sent again; %s",
               COUNT(run, "data_packets"), COUNT(run, "retransmissions"),
               phrase_plural(number_at(run, "timeouts"), "timeout", "timeouts").text);
    print_line(terminal, "Drops", "%s", *causes.text ? causes.text + 1 : "none");
    print_line(
        terminal, "Congestion", "%s, %s, %s",
        phrase_plural(number_at(run, "pause_frames"), "pause frame", "pause frames").text,
        phrase_plural(number_at(run, "marks"), "mark", "marks").text,
        phrase_plural(number_at(run, "notifications"), "notification", "notifications").text);
    if (number_at(run, "watchdog_trips") > 0)
        print_line(terminal, "PFC watchdog", "%s",
                   phrase_plural(number_at(run, "watchdog_trips"), "trip", "trips").text);
}

static void print_graphs(const struct terminal *terminal, const json_t *series)
{
    static const char *const graphs[][2] = {{"Goodput", "goodput_gbps"},
                                            {"Deepest queue", "deepest_queue_bytes"},
                                            {"Ports stopped", "stopped_ports"},
                                            {"Drops", "drops"}};
    bool is_first = true;

    for (size_t i = 0; i < ARRAY_SIZE(graphs); i++) {
        struct phrase graph = phrase_graph(terminal, member(series, graphs[i][1]));

        if (!*graph.text)
            continue;
        if (is_first)
            fprintf(terminal->stream, "\n  %sOver time%s\n", terminal->dim, terminal->plain);
        print_line(terminal, graphs[i][0], "%s", graph.text);
        is_first = false;
    }
}

static void print_flows(const struct terminal *terminal, const json_t *run)
{
    bool is_whole = number_at(run, "flows_completed") == number_at(run, "flows");

    print_line(terminal, "Completed", "%s%s of %s in %s%s",
               is_whole ? terminal->bold : terminal->red, COUNT(run, "flows_completed"),
               phrase_plural(number_at(run, "flows"), "flow", "flows").text,
               phrase_time(number_at(run, "duration_us")).text, terminal->plain);
    print_line(terminal, "Goodput", "%s, %s in all",
               phrase_rate(number_at(run, "goodput_gbps")).text,
               phrase_bytes(number_at(run, "delivered_bytes")).text);
    if (number_at(run, "flows_completed") > 0) {
        print_spread(terminal, "Completion time", member(run, "fct_us"), phrase_time);
        print_spread(terminal, "Slowdown", member(run, "slowdown"), phrase_ratio);
        print_latency(terminal, member(run, "latency_us"));
    }
}

// A live fabric's run may have no flows, but only programs' traffic.
static void print_one(const struct terminal *terminal, const json_t *run)
{
    fputc('\n', terminal->stream);
    if (number_at(run, "flows") > 0)
        print_flows(terminal, run);
    print_spread(terminal, "Deepest queue", member(run, "deepest_queue_bytes"), phrase_bytes);
    print_packets(terminal, run);
    print_graphs(terminal, member(run, "series"));
}

static struct phrase completed_of(const json_t *object, const char *completed, const char *all)
{
    if (number_at(object, completed) == number_at(object, all))
        return phrase("all");
    return phrase("%s/%s", COUNT(object, completed), COUNT(object, all));
}

// Of something that has `flows_completed`.
static struct phrase if_completed(const json_t *object, const char *path,
                                  struct phrase (*say)(double))
{
    return number_at(object, "flows_completed") > 0 ? say(number_at(object, path)) : phrase("-");
}

static void fill_run(const void *runs, size_t row, struct phrase *cells)
{
    const json_t *run = json_array_get(runs, row);

    *cells++ = phrase_safe(text_at(run, "name"));
    *cells++ = completed_of(run, "flows_completed", "flows");
    *cells++ = phrase_time(number_at(run, "duration_us"));
    *cells++ = phrase_rate(number_at(run, "goodput_gbps"));
    *cells++ = if_completed(run, "fct_us.p50", phrase_time);
    *cells++ = if_completed(run, "fct_us.p99", phrase_time);
    *cells++ = if_completed(run, "slowdown.p99", phrase_ratio);
}

static void fill_run_fabric(const void *runs, size_t row, struct phrase *cells)
{
    static const char *const counts[] = {"pause_frames", "marks", "drops", "retransmissions",
                                         "timeouts"};
    const json_t *run = json_array_get(runs, row);

    *cells++ = phrase_safe(text_at(run, "name"));
    *cells++ = phrase_bytes(number_at(run, "deepest_queue_bytes.p50"));
    *cells++ = phrase_bytes(number_at(run, "deepest_queue_bytes.max"));
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        *cells++ = phrase_count(number_at(run, counts[i]));
}

// The rows of these two are pairs of a run's name and an item of that run.
static const json_t *fill_name(const void *pairs, size_t row, struct phrase *cell)
{
    const json_t *pair = json_array_get(pairs, row);

    *cell = phrase_safe(json_string_value(json_array_get(pair, 0)));
    return json_array_get(pair, 1);
}

static void fill_group(const void *pairs, size_t row, struct phrase *cells)
{
    const json_t *group = fill_name(pairs, row, cells++);

    *cells++ = *text_at(group, "name") ? phrase_safe(text_at(group, "name")) : phrase("(others)");
    *cells++ = completed_of(group, "flows_completed", "flows");
    *cells++ = phrase_rate(number_at(group, "goodput_gbps"));
    *cells++ = if_completed(group, "fct_us.p50", phrase_time);
    *cells++ = if_completed(group, "fct_us.p99", phrase_time);
    *cells++ = if_completed(group, "slowdown.p99", phrase_ratio);
}

static void fill_collective(const void *pairs, size_t row, struct phrase *cells)
{
    const json_t *collective = fill_name(pairs, row, cells++);

    *cells++ = phrase_safe(text_at(collective, "kind"));
    *cells++ = phrase_bytes(number_at(collective, "bytes"));
    *cells++ = phrase_count(number_at(collective, "ranks"));
    *cells++ = completed_of(collective, "completed", "count");
    *cells++ = phrase_time(number_at(collective, "time_us"));
    *cells++ = phrase("%s (%s GB/s)", phrase_rate(number_at(collective, "bus_gbps")).text,
                      phrase_ratio(number_at(collective, "bus_gbps") / 8).text);
}

static void print_items(const struct terminal *terminal, const json_t *runs, const char *key,
                        struct table table)
{
    json_t *pairs = json_array(), *run, *item;
    size_t i, j;

    json_array_foreach (runs, i, run) {
        json_array_foreach (member(run, key), j, item) {
            const char *name = json_array_size(runs) > 1 && j == 0 ? text_at(run, "name") : "";

            json_array_append_new(pairs, json_pack("[sO]", name, item));
        }
    }
    table.source = pairs;
    table.row_count = json_array_size(pairs);
    table_print(terminal, &table);
    json_decref(pairs);
}

// The scenario's own notes were printed before it ran.
static void print_left_out(const struct terminal *terminal, const json_t *runs)
{
    const char *gap = "\n";
    json_t *run, *note;
    size_t i, j;

    json_array_foreach (runs, i, run) {
        bool is_named = json_array_size(runs) > 1;

        json_array_foreach (member(run, "notes"), j, note) {
            if (strncmp(json_string_value(note), LEFT_OUT, strlen(LEFT_OUT)))
                continue;
            fprintf(terminal->stream, "%s  %s%s%s\n", gap, is_named ? SAFE(run, "name") : "",
                    is_named ? ": " : "", phrase_safe(json_string_value(note)).text);
            gap = "";
        }
    }
}

static void fill_port(const void *ports, size_t row, struct phrase *cells)
{
    const json_t *port = json_array_get(ports, row);

    *cells++ = phrase("%s -> %s", SAFE(port, "node"), SAFE(port, "peer"));
    *cells++ = phrase_percent(number_at(port, "utilisation"));
    *cells++ = phrase_percent(number_at(port, "stopped"));
    *cells++ = phrase_bytes(number_at(port, "peak_queue_bytes"));
    *cells++ = phrase_count(number_at(port, "drops"));
}

static void print_deadlock(const struct terminal *terminal, const json_t *deadlock)
{
    double left_out =
        number_at(deadlock, "length") - (double)json_array_size(member(deadlock, "cycle"));
    json_t *step;
    size_t i;

    fprintf(terminal->stream,
            "  Deadlock, found at %s. Each of these %s queues waits for the next:\n",
            phrase_time(number_at(deadlock, "found_us")).text, COUNT(deadlock, "length"));
    json_array_foreach (member(deadlock, "cycle"), i, step) {
        fprintf(terminal->stream, "    %s port %s -> %s, lane %s\n", SAFE(step, "node"),
                COUNT(step, "port"), SAFE(step, "peer"), COUNT(step, "lane"));
    }
    if (left_out > 0)
        fprintf(terminal->stream, "    and %s more\n", phrase_count(left_out).text);
}

static void print_cause(const struct terminal *terminal, const json_t *cause)
{
    enum { EXAMPLES = 3 };
    const json_t *examples = member(cause, "examples");

    fprintf(terminal->stream, "  %s, %s: %s\n",
            phrase_plural(number_at(cause, "flows"), "flow", "flows").text, SAFE(cause, "cause"),
            SAFE(cause, "explanation"));
    for (size_t i = 0; i < min_u64(json_array_size(examples), EXAMPLES); i++) {
        const json_t *flow = json_array_get(examples, i);

        fprintf(terminal->stream, "    flow %.0f, %s -> %s: %s of %s arrived\n",
                number_at(flow, "flow"), SAFE(flow, "source"), SAFE(flow, "destination"),
                phrase_bytes(number_at(flow, "delivered_bytes")).text,
                phrase_bytes(number_at(flow, "bytes")).text);
    }
    if (number_at(cause, "flows") > EXAMPLES)
        fputs("    and more: --csv lists them all\n", terminal->stream);
}

static bool has_failed(const json_t *run)
{
    return number_at(run, "flows_completed") < number_at(run, "flows");
}

size_t count_failed_runs(const json_t *runs)
{
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(runs); i++)
        count += has_failed(json_array_get(runs, i));
    return count;
}

void summary_print_failures(const json_t *runs, FILE *stream)
{
    struct terminal terminal = terminal_of(stream);
    json_t *run, *cause;
    size_t i, j;

    json_array_foreach (runs, i, run) {
        double missing = number_at(run, "flows") - number_at(run, "flows_completed");

        if (!has_failed(run))
            continue;
        fprintf(stream, "\n%s%s%s%s did not complete%s\n", terminal.red, SAFE(run, "name"),
                *text_at(run, "name") ? ": " : "", phrase_plural(missing, "flow", "flows").text,
                terminal.plain);
        json_array_foreach (member(run, "unfinished"), j, cause) {
            print_cause(&terminal, cause);
        }
        if (member(run, "deadlock"))
            print_deadlock(&terminal, member(run, "deadlock"));
    }
}

#define HEADINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

void summary_print(const json_t *runs, FILE *stream)
{
    enum { BUSIEST_PORTS = 5 };
    struct terminal terminal = terminal_of(stream);
    size_t count = json_array_size(runs);
    const json_t *ports = count == 1 ? member(json_array_get(runs, 0), "hot_ports") : NULL;

    print_heading(&terminal, runs);
    if (count == 1) {
        print_one(&terminal, json_array_get(runs, 0));
    } else {
        table_print(&terminal, &(struct table){HEADINGS("Run", "Done", "Time", "Goodput",
                                                        "Median FCT", "p99 FCT", "p99 slowdown"),
                                               1, count, fill_run, runs});
        table_print(&terminal,
                    &(struct table){HEADINGS("Run", "Median queue", "Max queue", "Pauses", "Marks",
                                             "Drops", "Resent", "Timeouts"),
                                    1, count, fill_run_fabric, runs});
    }
    print_items(&terminal, runs, "collectives",
                (struct table){
                    HEADINGS("Run", "Collective", "Size", "Ranks", "Done", "Time", "Bus bandwidth"),
                    2, .fill = fill_collective});
    print_items(&terminal, runs, "groups",
                (struct table){HEADINGS("Run", "Flows", "Done", "Goodput", "Median FCT", "p99 FCT",
                                        "p99 slowdown"),
                               2, .fill = fill_group});
    print_left_out(&terminal, runs);
    table_print(&terminal,
                &(struct table){HEADINGS("Hottest links", "Busy", "Stopped", "Max queue", "Drops"),
                                1, min_u64(json_array_size(ports), BUSIEST_PORTS), fill_port,
                                ports});
    summary_print_failures(runs, stream);
}
