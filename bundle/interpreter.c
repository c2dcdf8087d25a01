/* CPython, told where it lives and deaf to PYTHON* variables, which it leaves for the jobs. */

#include <Python.h>

#include "layout.h"

static void check(PyStatus status) {
    if (PyStatus_Exception(status)) Py_ExitStatusException(status);
}

int main(int argc, char **argv) {
    char home[PATH_MAX], executable[PATH_MAX + sizeof LAUNCHER];
    const char *noted = getenv(HOME_NOTE);
    snprintf(home, sizeof home, "%s", noted ? noted : HOME);
    snprintf(executable, sizeof executable, "%s" LAUNCHER, home);
    unsetenv(HOME_NOTE);
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, HELD, strlen(HELD)) == 0) *entry += strlen(HELD);

    PyPreConfig early;
    PyPreConfig_InitPythonConfig(&early);
    early.isolated = early.utf8_mode = 1;
    early.coerce_c_locale = 0; /* it would set LC_CTYPE */
    check(Py_PreInitialize(&early));

    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.isolated = 1;
    config.write_bytecode = 0;
    check(PyConfig_SetBytesString(&config, &config.home, home));
    check(PyConfig_SetBytesString(&config, &config.executable, executable));
    check(PyWideStringList_Append(&config.xoptions, L"pycron_bundle"));
    check(PyConfig_SetBytesArgv(&config, argc, argv));
    check(Py_InitializeFromConfig(&config));
    return Py_RunMain();
}
