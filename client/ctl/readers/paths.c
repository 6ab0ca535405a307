/* Joins paths and lists folders. */
#include "client/ctl/readers/gather.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

bool path_join(char path[PATH_MAX], const char *folder, const char *name, struct problem *problem)
{
    const char *slash = !name[0] || folder[strlen(folder) - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) >= PATH_MAX)
        return PROBLEM(problem, "%s: the path of \"%s\" is too long", folder, name);
    return true;
}

bool path_exists_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return path_join(path, folder, name, &(struct problem){""}) &&
           lstat(path, &(struct stat){0}) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_stays_in_folder(const char *path)
{
    for (const char *dots = path; (dots = strstr(dots, "..")); dots++)
        if ((dots == path || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0'))
            return false;
    return path[0] != '/';
}

json_t *path_list(const char *folder, const char *glob, struct problem *problem)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, versionsort);
    if (count < 0) {
        problem_set(problem, "%s: %m", folder);
        return NULL;
    }
    json_t *names = json_array();
    bool has_room = names != NULL;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (has_room && name[0] != '.' && fnmatch(glob, name, FNM_EXTMATCH) == 0)
            has_room = json_array_append_new(names, json_string_nocheck(name)) == 0;
        free(entries[i]);
    }
    free(entries);
    if (has_room)
        return names;
    json_decref(names);
    (void)OUT_OF_MEMORY(problem);
    return NULL;
}
