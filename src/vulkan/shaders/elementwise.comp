#version 460
#include "common.glsl"
#include "program.glsl"
