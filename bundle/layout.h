/* What the launcher and the interpreter agree on. HOME and LOADER come from build.py. */

/* The launcher's notes to the interpreter, which takes them out of the environment at once. */
#define HOME_NOTE "PYCRON_BUNDLE_HOME"
#define HELD "PYCRON_BUNDLE_HELD_"

#define LAUNCHER "/libexec/python"
#define INTERPRETER "/libexec/pycron"
