#include "sim/input/loader.h"

#include "base/array.h"
#include "os/settings_table.h"
#include "os/text.h"
#include "os/text_file.h"

#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_BYTES (512 * MIB)
enum { MAX_NOTES = 64, BLOCK_BYTES = 64 * KIB };

struct block {
    struct block *next;
    size_t used, size;
    void *adopted; // freed with it
    _Alignas(16) char bytes[];
};

struct symbol {
    uint32_t scope;
    const char *name;
    void *value;
};

struct loader *loader_create(struct refusal *why)
{
    struct loader *loader = calloc(1, sizeof *loader);

    if (loader)
        loader->why = why;
    else
        refusal_write(why, "out of memory");
    return loader;
}

static void leave_be(void *symbol UNUSED)
{
}

void loader_destroy(struct loader *loader)
{
    tdestroy(loader->symbols, leave_be);
    for (struct block *block = loader->blocks, *next; block; block = next) {
        next = block->next;
        free(block->adopted);
        free(block);
    }
    scenario_free(&loader->scenario);
    free(loader);
}

// The text is safe for a terminal. A long path gives way to the message.
static void compose(const struct loader *loader, char *out, size_t size, const char *format,
                    va_list arguments) PRINTF_LIKE(4, 0);
static void compose(const struct loader *loader, char *out, size_t size, const char *format,
                    va_list arguments)
{
    enum { LONGEST_PATH = 160 };
    const char *file = loader->place.file;
    char text[1024], line[16] = "";
    size_t used = 0;

    if (loader->place.line)
        snprintf(line, sizeof line, ":%u", loader->place.line);
    if (file) {
        size_t excess = max_u64(strlen(file), LONGEST_PATH) - LONGEST_PATH;

        used += snprintf(text, sizeof text, "%s%s%s: ", excess ? "..." : "", file + excess, line);
    }
    if (loader->subject)
        used += snprintf(text + used, sizeof text - used, "%.60s: ", loader->subject);
    vsnprintf(text + used, sizeof text - used, format, arguments);
    text_escape(out, size, text);
}

void loader_explain(struct loader *loader, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(loader, loader->why->text, sizeof loader->why->text, format, arguments);
    va_end(arguments);
}

bool note(struct loader *loader, const char *format, ...)
{
    struct scenario *scenario = &loader->scenario;
    char text[1024] = "there are more notes than these";
    va_list arguments;

    va_start(arguments, format);
    if (scenario->note_count < MAX_NOTES)
        compose(loader, text, sizeof text, format, arguments);
    va_end(arguments);
    for (uint32_t i = 0; i < scenario->note_count; i++) {
        if (strcmp(scenario->notes[i], text) == 0)
            return true;
    }
    return append_copy(loader, &scenario->notes, &scenario->note_count, text);
}

static bool add_block(struct loader *loader, size_t size)
{
    struct block *block = calloc(1, sizeof *block + size);

    if (!block)
        return reject(loader, "out of memory");
    block->size = size;
    block->next = loader->blocks;
    loader->blocks = block;
    return true;
}

void *scratch(struct loader *loader, size_t size)
{
    size = align_up(size, 16);
    if ((!loader->blocks || loader->blocks->size - loader->blocks->used < size) &&
        !add_block(loader, max_u64(size, BLOCK_BYTES)))
        return NULL;
    loader->blocks->used += size;
    return loader->blocks->bytes + loader->blocks->used - size;
}

char *scratch_text(struct loader *loader, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = scratch(loader, size);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

bool grow(struct loader *loader, void *array_pointer, uint32_t count, size_t size)
{
    return array_make_room(array_pointer, count, size) || reject(loader, "out of memory");
}

bool append_copy(struct loader *loader, char ***list, uint32_t *count, const char *text)
{
    if (!text || !grow(loader, list, *count, sizeof **list))
        return false;
    (*list)[*count] = strdup(text);
    return (*list)[(*count)++] || reject(loader, "out of memory");
}

void free_copies(char **list, uint32_t count)
{
    while (count--)
        free(list[count]);
    free(list);
}

const char *loader_path(struct loader *loader, const char *path)
{
    const char *slash = loader->place.line ? strrchr(loader->place.file, '/') : NULL;

    if (!slash || *path == '/')
        return path;
    return scratch_text(loader, "%.*s/%s", (int)(slash - loader->place.file), loader->place.file,
                        path);
}

char *loader_read(struct loader *loader, const char *path)
{
    struct scenario *scenario = &loader->scenario;
    struct complaint complaint;

    path = loader_path(loader, path);
    if (!append_copy(loader, &scenario->files, &scenario->file_count, path) ||
        !add_block(loader, 0))
        return NULL;

    char *text = text_file_read(path, MAX_FILE_BYTES, &complaint);
    loader->blocks->adopted = text;
    loader->subject = NULL;
    if (text)
        loader->place = (struct place){path, 0};
    else
        loader_explain(loader, "%s", complaint.text);
    return text;
}

static int compare_symbols(const void *first, const void *second)
{
    const struct symbol *a = first, *b = second;

    if (a->scope != b->scope)
        return a->scope < b->scope ? -1 : 1;
    return strcmp(a->name, b->name);
}

void *symbol_find(struct loader *loader, uint32_t scope, const char *name)
{
    struct symbol **found =
        tfind(&(struct symbol){.scope = scope, .name = name}, &loader->symbols, compare_symbols);

    return found ? (*found)->value : NULL;
}

void *symbol_enter(struct loader *loader, uint32_t scope, const char *name, size_t size)
{
    void *value = symbol_find(loader, scope, name);

    if (value)
        return value;

    struct symbol *symbol = scratch(loader, sizeof *symbol + size);
    if (!symbol)
        return NULL;
    *symbol = (struct symbol){scope, scratch_text(loader, "%s", name), symbol + 1};
    if (symbol->name && tsearch(symbol, &loader->symbols, compare_symbols))
        return symbol->value;
    loader_explain(loader, "out of memory");
    return NULL;
}
