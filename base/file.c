#include "base/file.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A new file beside the one that it will replace. */
struct draft {
    char target[PATH_MAX];
    char name[PATH_MAX + 32];
    FILE *file;
};

static enum mm_status cannot_write(const char *path, int error)
{
    return mm_fail(MM_BAD_INPUT, "cannot write '%s' (%s); choose another path", path,
                   strerror(error));
}

bool mm_file_is_stdout(const char *path)
{
    return path && (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0);
}

bool mm_file_is_stream(const char *path)
{
    struct stat about;
    return mm_file_is_stdout(path) ||
           (stat(path, &about) == 0 && !S_ISREG(about.st_mode) && !S_ISDIR(about.st_mode));
}

/* With links followed and the folder made absolute, as far as they exist. */
static void resolve(const char *path, char resolved[PATH_MAX])
{
    char folder[PATH_MAX];
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    if (realpath(path, resolved))
        return;
    const size_t length = realpath(folder, resolved) ? strlen(resolved) : 0;
    snprintf(resolved + length, PATH_MAX - length, "%s%s", length ? "/" : "", length ? name : path);
}

bool mm_file_is_same(const char *path, const char *other)
{
    if (mm_file_is_stream(path) || mm_file_is_stream(other))
        return mm_file_is_stdout(path) && mm_file_is_stdout(other);
    char first[PATH_MAX], second[PATH_MAX];
    resolve(path, first);
    resolve(other, second);
    return strcmp(first, second) == 0;
}

static enum mm_status open_draft(const char *path, struct draft *draft)
{
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (!*path || (!exists && errno != ENOENT))
        return cannot_write(path, errno);
    if (exists && S_ISDIR(old.st_mode))
        return cannot_write(path, EISDIR);
    if (exists && access(path, W_OK) != 0)
        return cannot_write(path, errno);
    resolve(path, draft->target);
    snprintf(draft->name, sizeof draft->name, "%s.%d.tmp", draft->target, (int)getpid());
    draft->file = fopen(draft->name, "wbx");
    if (!draft->file)
        return cannot_write(path, errno);
    if (exists)
        fchmod(fileno(draft->file), old.st_mode & ACCESSPERMS);
    return MM_OK;
}

enum mm_status mm_file_check_writable(const char *path)
{
    if (mm_file_is_stdout(path))
        return MM_OK;
    if (mm_file_is_stream(path))
        return access(path, W_OK) == 0 ? MM_OK : cannot_write(path, errno);
    struct draft draft;
    MM_TRY(open_draft(path, &draft));
    fclose(draft.file);
    unlink(draft.name);
    return MM_OK;
}

static enum mm_status fill(const char *path, FILE *file, mm_file_writer writer, const void *content)
{
    enum mm_status status = writer(file, content);
    const bool failed = ferror(file);
    if (((file == stdout ? fflush(file) : fclose(file)) != 0 || failed) && status == MM_OK)
        status = cannot_write(path, errno);
    return status;
}

enum mm_status mm_file_replace(const char *path, mm_file_writer writer, const void *content)
{
    if (mm_file_is_stdout(path))
        return fill(path, stdout, writer, content);
    if (mm_file_is_stream(path)) {
        FILE *file = fopen(path, "wb");
        return file ? fill(path, file, writer, content) : cannot_write(path, errno);
    }
    struct draft draft;
    MM_TRY(open_draft(path, &draft));
    enum mm_status status = fill(path, draft.file, writer, content);
    if (status == MM_OK && rename(draft.name, draft.target) != 0)
        status = cannot_write(path, errno);
    if (status != MM_OK)
        unlink(draft.name);
    return status;
}
