#version 460
// The elementwise shader with the special functions, which would slow the compiling of all programs.
#define HAS_SPECIAL_FUNCTIONS
#include "common.glsl"
#include "program.glsl"
