#include "sim/input/formats.h"
#include "sim/input/scanner.h"
#include "sim/input/settings.h"
#include "sim/input/stages.h"
#include "sim/input/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool give_option(struct loader *loader, const char *option, const char *key,
                        const char *value)
{
    loader->place = (struct place){option, 0};
    loader->subject = NULL;
    return !value || settings_give(loader, key, tree_of_argument(loader, value));
}

static bool give_set(struct loader *loader, const char *set)
{
    char *value = scratch_text(loader, "%s", set);

    if (!value)
        return false;

    const char *key = trim(strsep(&value, "="));
    loader->place = (struct place){"--set", 0};
    loader->subject = NULL;
    return value ? give_option(loader, "--set", key, trim(value))
                 : reject(loader, "'%.60s' is not KEY=VALUE", set);
}

static bool give_request(struct loader *loader, const struct scenario_request *request)
{
    bool is_good =
        (!request->file || load_scenario_file(loader, request->file, request->variant)) &&
        give_option(loader, NULL, "topology", request->topology) &&
        give_option(loader, NULL, "flows", request->flows);

    for (size_t i = 0; is_good && i < request->set_count; i++)
        is_good = give_set(loader, request->sets[i]);
    return is_good && give_option(loader, NULL, "seed", request->seed);
}

static bool name_source(struct loader *loader, const struct tree *source, char **name)
{
    *name = strdup(!source ? "" : source->kind == TREE_TEXT ? source->text : "inline");
    return *name || reject(loader, "out of memory");
}

// What is left once the keys have been given.
static bool load_given(struct loader *loader, bool flows_are_optional)
{
    struct scenario *scenario = &loader->scenario;
    const struct tree *topology = settings_given(loader, "topology");
    const struct tree *flows = settings_given(loader, "flows");
    const struct tree *routers = settings_given(loader, "routers");

    loader->place = (struct place){0};
    loader->subject = NULL;
    if (!topology)
        return reject(loader, "there is no topology; give one, as with --topology fat-tree:k=4");
    if (!flows && !flows_are_optional)
        return reject(loader,
                      "there are no flows; give some, as with --flows permutation:size=2MB");
    if (!scenario->name && !(scenario->name = strdup("")))
        return reject(loader, "out of memory");
    if (!name_source(loader, topology, &scenario->topology_name) ||
        !name_source(loader, flows, &scenario->flows_name) || !resolve_start(loader) ||
        !load_topology(loader, topology) || !resolve_link(loader) ||
        (flows && !load_flows(loader, flows)))
        return false;
    settings_visit(loader, "flows");
    if (!flows_are_optional && !scenario->workload.flow_count)
        return reject(loader, "there are none in %.200s", scenario->flows_name);
    settings_visit(loader, "sm");
    if (!flows_are_optional && loader->choices.has_external_sm)
        return reject(loader, "external is for uhca fabric; here nothing would set up the subnet");
    if (flows_are_optional && scenario->link != SIM_IB && !settings_enable(loader, FOR_DSCP))
        return false;
    return resolve_control(loader) &&
           (!routers || scenario->link == SIM_IB || load_routers(loader, routers)) &&
           load_partitions(loader, settings_given(loader, "partitions")) &&
           load_events(loader, settings_given(loader, "events")) && finish_ns3_config(loader) &&
           settings_finish(loader);
}

int scenario_load(const struct scenario_request *request, struct scenario *scenario,
                  struct refusal *why)
{
    struct loader *loader = loader_create(why);

    *scenario = (struct scenario){0};
    if (!loader)
        return ENOMEM;

    bool is_good = give_request(loader, request) && load_given(loader, request->flows_are_optional);
    if (is_good) {
        *scenario = loader->scenario;
        loader->scenario = (struct scenario){0};
    }
    loader_destroy(loader);
    return is_good ? 0 : EINVAL;
}

void scenario_free(struct scenario *scenario)
{
    free(scenario->name);
    free(scenario->topology_name);
    free(scenario->flows_name);
    topology_free(&scenario->topology);
    workload_free(&scenario->workload);
    free(scenario->events);
    for (uint32_t i = 0; i < scenario->partition_count; i++)
        free(scenario->partitions[i].members);
    free(scenario->partitions);
    for (uint32_t i = 0; i < scenario->setting_count; i++)
        free(scenario->settings[i].value);
    free(scenario->settings);
    free_copies(scenario->notes, scenario->note_count);
    free_copies(scenario->files, scenario->file_count);
    *scenario = (struct scenario){0};
}
