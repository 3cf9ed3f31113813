// What every shader starts with. Memory is reached by address; there are no descriptor sets.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_memory_scope_semantics : require

#include "generated/op_codes.glsl"

#define BY_ADDRESS(alignment) layout(buffer_reference, std430, buffer_reference_align = alignment)

BY_ADDRESS(4) buffer Floats { float at[]; };

// For elements that may be integers. As a float, a small one is subnormal and may be flushed to 0.
BY_ADDRESS(4) buffer Words { uint at[]; };

const uint GROUP = 128;

// Long work takes several dispatches. So the arguments end with the number of this one's first
// workgroup, which dispatch() of plans.c adds.
#define FIRST_GROUP layout(offset = 124) uint first_group
#define group_index() (first_group + gl_WorkGroupID.x)
#define invocation_index() (group_index() * GROUP + gl_LocalInvocationID.x)

// A barrier() that also orders accesses to buffers. Use it in place of memoryBarrierBuffer(), which
// Metal before 3.2 turns into a barrier of its own, dropping the barrier() that follows.
void barrier_with_buffers() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeDevice,
                 gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Compilers may assume that there is no NaN or infinity, so both are made and tested as bits.
#define INFINITY uintBitsToFloat(0x7f800000u)
#define MINUS_INFINITY uintBitsToFloat(0xff800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

uint magnitude_bits(float x) { return floatBitsToUint(x) & 0x7fffffffu; }
bool is_nan(float x) { return magnitude_bits(x) > 0x7f800000u; }
bool is_finite(float x) { return magnitude_bits(x) < 0x7f800000u; }
bool is_greater(float a, float b) { return !is_nan(a) && !is_nan(b) && a > b; }
bool is_equal(float a, float b) { return !is_nan(a) && !is_nan(b) && a == b; }
