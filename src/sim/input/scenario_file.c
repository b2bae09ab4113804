// A scenario's file: its keys, and the runs that its `compare` and `sweep` stand for.
#include "sim/input/formats.h"
#include "sim/input/settings.h"
#include "sim/input/stages.h"
#include "sim/input/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_VERSION "1"
enum { MAX_VARIANTS = 10000 };

const struct tree *read_versioned_yaml(struct loader *loader, const char *text)
{
    const struct tree *root = tree_parse(loader, text);
    const struct tree *version = root ? tree_find(root, "version") : NULL;

    if (version && strcmp(version->text, FORMAT_VERSION)) {
        loader->place = version->place;
        loader_explain(loader, "version is '%.40s'; this uhca reads version " FORMAT_VERSION,
                       version->text);
        return NULL;
    }
    return root;
}

static bool expect_map(struct loader *loader, const struct tree *node, const char *example)
{
    tree_visit(loader, node);
    return node->kind == TREE_MAP || reject(loader, "this must be a mapping, such as %s", example);
}

// What "<<" merges in comes first, so that the map's own keys win.
static bool give_all(struct loader *loader, const struct tree *map, const char *const *others)
{
    const struct tree *merged = tree_find(map, "<<");

    if (map->kind == TREE_TEXT && !*map->text)
        return true;
    if (!expect_map(loader, map, "{cc: dcqcn}") || (merged && !give_all(loader, merged, others)))
        return false;
    tree_for_each (child, map) {
        if (child == merged || find_word(others, child->key) >= 0)
            continue;
        if (find_word(WORDS("set", "settings"), child->key) >= 0
                ? !give_all(loader, child, WORDS("description"))
                : !settings_give(loader, child->key, child))
            return false;
    }
    return true;
}

// The text is at the loader's place.
static bool load_scenario_text(struct loader *loader, const char *text, const char *variant)
{
    const struct tree *root = read_versioned_yaml(loader, text);

    if (!root ||
        !give_all(loader, root, WORDS("version", "name", "description", "compare", "sweep")))
        return false;

    const struct tree *name = tree_find(root, "name"), *compare = tree_find(root, "compare");
    if (name && !(loader->scenario.name = strdup(name->text)))
        return reject(loader, "out of memory");
    if (!variant)
        return true;

    const struct tree *entry = compare ? tree_find(compare, variant) : NULL;
    loader->place.line = 0;
    return entry ? give_all(loader, entry, WORDS("description"))
                 : reject(loader, "its `compare` has no entry '%.60s'", variant);
}

bool load_scenario_file(struct loader *loader, const char *path, const char *variant)
{
    char *text = loader_read(loader, path);

    if (!text)
        return false;

    enum format format = recognise(loader, text);
    if (format == FORMAT_NS3_CONFIG)
        return read_ns3_config(loader, text);
    return format == FORMAT_YAML ? load_scenario_text(loader, text, variant)
                                 : refuse_format(loader, format, "a scenario");
}

bool scenario_is_file(const char *path)
{
    struct refusal ignored;
    struct loader *loader = loader_create(&ignored);

    if (!loader)
        return false;

    const char *text = loader_read(loader, path);
    enum format format = text ? recognise(loader, text) : FORMAT_UNKNOWN;
    const struct tree *root = format == FORMAT_YAML ? tree_parse(loader, text) : NULL;
    bool is_scenario = format == FORMAT_NS3_CONFIG || (root && tree_find(root, "topology"));

    loader_destroy(loader);
    return is_scenario;
}

static uint64_t count_children(const struct tree *node)
{
    uint64_t count = 0;

    tree_for_each (child, node)
        count++;
    return count;
}

// The last of the sweep's keys changes fastest.
static bool fill_variant(struct loader *loader, const struct tree *entry, const struct tree *sweep,
                         uint64_t index, uint64_t combinations, struct scenario_variant *variant)
{
    for (const struct tree *axis = sweep ? sweep->first : NULL; axis; axis = axis->next) {
        const struct tree *value = axis->first;

        combinations /= count_children(axis);
        for (uint64_t skip = index / combinations % count_children(axis); skip; skip--)
            value = value->next;

        const char *text = tree_print(loader, value);
        // A file's name in a set is relative to the working directory.
        if (text && value->kind == TREE_TEXT && !strchr(text, ':') && strpbrk(text, "./") &&
            find_word(WORDS("topology", "flows", "flows.sizes"), axis->key) >= 0)
            text = loader_path(loader, text);

        const char *set = text ? scratch_text(loader, "%s=%s", axis->key, text) : NULL;
        if (!append_copy(loader, &variant->sets, &variant->set_count, set))
            return false;
    }
    variant->name = entry ? strdup(entry->key) : NULL;
    return variant->name || !entry || reject(loader, "out of memory");
}

static bool count_combinations(struct loader *loader, const struct tree *sweep, uint64_t *count)
{
    if (!expect_map(loader, sweep, "{loss: [0, 1%]}"))
        return false;
    tree_for_each (axis, sweep) {
        tree_visit(loader, axis);
        if (axis->kind != TREE_LIST || !axis->first)
            return reject(loader, "a sweep gives each key a list of values");
        if (!settings_give(loader, axis->key, axis->first))
            return false;
        *count = min_u64(*count * count_children(axis), MAX_VARIANTS + 1);
    }
    return true;
}

static bool read_variants(struct loader *loader, const char *file,
                          struct scenario_variants *variants)
{
    const char *text = loader_read(loader, file);

    if (!text || recognise(loader, text) != FORMAT_YAML)
        return text;

    const struct tree *root = read_versioned_yaml(loader, text);
    if (!root)
        return false;

    const struct tree *compare = tree_find(root, "compare"), *sweep = tree_find(root, "sweep");
    uint64_t combinations = 1;
    if ((compare && !expect_map(loader, compare, "{lossy: {pfc: off}, lossless: {pfc: on}}")) ||
        (sweep && !count_combinations(loader, sweep, &combinations)))
        return false;

    const struct tree *entry = compare ? compare->first : NULL;
    uint64_t total = entry                   ? count_children(compare) * combinations
                     : sweep && sweep->first ? combinations
                                             : 0;
    if (total > MAX_VARIANTS)
        return reject(loader, "there can be at most %d runs", MAX_VARIANTS);
    if (!(variants->list = calloc(total + 1, sizeof *variants->list)))
        return reject(loader, "out of memory");
    for (uint64_t i = 0; i < total; i++) {
        if (!fill_variant(loader, entry, sweep, i % combinations, combinations,
                          &variants->list[variants->count++]))
            return false;
        entry = entry && (i + 1) % combinations == 0 ? entry->next : entry;
    }
    return true;
}

int scenario_read_variants(const char *file, struct scenario_variants *variants,
                           struct refusal *why)
{
    struct loader *loader = loader_create(why);

    *variants = (struct scenario_variants){0};
    if (!loader)
        return ENOMEM;

    bool is_good = !file || read_variants(loader, file, variants);
    loader_destroy(loader);
    if (!is_good)
        scenario_free_variants(variants);
    return is_good ? 0 : EINVAL;
}

void scenario_free_variants(struct scenario_variants *variants)
{
    for (uint32_t i = 0; i < variants->count; i++) {
        free(variants->list[i].name);
        free_copies(variants->list[i].sets, variants->list[i].set_count);
    }
    free(variants->list);
    *variants = (struct scenario_variants){0};
}
