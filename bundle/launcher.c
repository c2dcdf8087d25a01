/* bin/pycron and libexec/python. Static, so that no loader sees the application's LD_PRELOAD,
   which was built for another C library. */

#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "layout.h"

static void fail(const char *what) {
    fprintf(stderr, "pycron: %s: %s\n", what, strerror(errno));
    exit(126);
}

static char *joined(const char *first, const char *second) {
    char *both;
    if (asprintf(&both, "%s%s", first, second) < 0) fail("cannot start");
    return both;
}

static char *cut_last_name(char *path) {
    char *slash = strrchr(path, '/');
    if (!slash) return path;
    *slash = '\0';
    return slash + 1;
}

int main(int argc, char **argv) {
    /* Never argv[0], which may say `cron`. The first needs no /proc. */
    char *home = realpath((const char *)getauxval(AT_EXECFN), NULL);
    if (!home && !(home = realpath("/proc/self/exe", NULL))) fail("cannot find its own folder");
    int is_python = strcmp(cut_last_name(home), "python") == 0;
    cut_last_name(home);

    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "LD_", 3) == 0) *entry = joined(HELD, *entry);
    char **words = calloc(argc + 10, sizeof *words), **next = words;
    if (!words || setenv(HOME_NOTE, home, 1) != 0) fail("cannot start");

    char *interpreter = joined(home, INTERPRETER), *program = interpreter;
    if (access(HOME LOADER, X_OK) != 0 || strcmp(home, HOME) != 0) {
        /* Unpacked elsewhere, so the loader is not where the interpreter says. */
        *next++ = program = joined(home, LOADER);
        *next++ = interpreter;
    } else {
        *next++ = argc ? argv[0] : interpreter;
    }
    if (!is_python) {
        /* With its links not followed, so that `pycron restart` finds a new release there. */
        *next++ = "-X";
        *next++ = joined("pycron_command=", (const char *)getauxval(AT_EXECFN));
        *next++ = "-m";
        *next++ = "pycron";
    }
    for (int n = 1; n < argc; n++) *next++ = argv[n];
    execv(program, words);
    fail(program);
}
