#include "app/inputs/model_source.h"

#include "app/inputs/config.h"
#include "app/inputs/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct preset {
    const char *name;
    const char *config;
} presets[] = {
#include "presets.inc"
};

const char *mm_preset_name(size_t index)
{
    return index < MM_LENGTH(presets) ? presets[index].name : NULL;
}

static const struct preset *find_preset(const char *name)
{
    for (size_t index = 0; index < MM_LENGTH(presets); index++)
        if (strcasecmp(name, presets[index].name) == 0)
            return &presets[index];
    return NULL;
}

static enum mm_status refuse_name(const char *name)
{
    mm_set_error_message("the model \"%.200s\" is no preset, file or folder; give a config.json, a "
                         "checkpoint folder or one of %s",
                         name, presets[0].name);
    for (size_t index = 1; index < MM_LENGTH(presets); index++)
        mm_set_error_message("%s, %s", mm_error_message(), presets[index].name);
    return MM_BAD_INPUT;
}

static bool ends_with(const char *text, const char *suffix)
{
    const size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcasecmp(&text[length - tail], suffix) == 0;
}

/* The last part of the path that says something: not config.json, nor a cache's snapshots/HASH. */
static void name_after(const char *path, struct mm_model_source *source)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *name = path;
    char *rest;
    for (char *part = strtok_r(copy, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        if (strcmp(part, "snapshots") == 0 && strncmp(name, "models--", 8) == 0) {
            name = &name[8];
            break;
        }
        if (strcmp(part, "config.json") != 0 && strcmp(part, ".") != 0)
            name = part;
    }
    const size_t length = strlen(name) - (ends_with(name, ".json") ? strlen(".json") : 0);
    snprintf(source->name, sizeof source->name, "%.*s", (int)length, name);
}

/* A Hugging Face cache folder holds its files in the snapshot that refs/main names. */
static enum mm_status find_snapshot(const char *folder, char *checkpoint)
{
    char path[PATH_MAX], *revision;
    MM_TRY(mm_path_join(folder, "refs/main", path));
    if (access(path, F_OK) != 0) {
        snprintf(checkpoint, PATH_MAX, "%s", folder);
        return MM_OK;
    }
    MM_TRY(mm_text_read(path, &revision));
    snprintf(path, sizeof path, "snapshots/%.*s", (int)strcspn(revision, "/\r\n"), revision);
    free(revision);
    return mm_path_join(folder, path, checkpoint);
}

static enum mm_status load_file(const char *path, int layer, struct mm_model_source *source)
{
    if (ends_with(path, ".safetensors") || ends_with(path, ".safetensors.index.json"))
        return mm_fail(MM_BAD_INPUT, "%s is only part of a checkpoint; give --model its folder",
                       path);
    json_t *root;
    MM_TRY(mm_json_read(path, &root));
    name_after(path, source);
    const enum mm_status status = mm_config_parse(root, path, layer, source);
    json_decref(root);
    return status;
}

static enum mm_status load_preset(const struct preset *preset, int layer,
                                  struct mm_model_source *source)
{
    json_t *root = json_loads(preset->config, 0, NULL);
    snprintf(source->name, sizeof source->name, "%s", preset->name);
    const enum mm_status status = mm_config_parse(root, preset->name, layer, source);
    json_decref(root);
    return status;
}

enum mm_status mm_model_source_load(const char *name, int layer, struct mm_model_source *source)
{
    memset(source, 0, sizeof *source);
    struct stat facts;
    if (stat(name, &facts) != 0) {
        const struct preset *preset = find_preset(name);
        if (!preset && errno != ENOENT)
            return mm_fail(MM_BAD_INPUT, "cannot open %.200s: %s", name, strerror(errno));
        return preset ? load_preset(preset, layer, source) : refuse_name(name);
    }
    if (!S_ISDIR(facts.st_mode))
        return load_file(name, layer, source);
    char path[PATH_MAX];
    MM_TRY(find_snapshot(name, source->checkpoint));
    MM_TRY(mm_path_join(source->checkpoint, "config.json", path));
    /* A folder of results may well be named after the preset that made them. */
    if (find_preset(name) && access(path, F_OK) != 0) {
        source->checkpoint[0] = '\0';
        return load_preset(find_preset(name), layer, source);
    }
    return load_file(path, layer, source);
}
