// A Window of ir/op.h. As constants, its divisions become multiplications.
#define SETTING(id, name) layout(constant_id = id) const uint name = 1;
SETTING(16, CHANNELS)    SETTING(17, FILTERS)
SETTING(18, SIZE_X)     SETTING(19, SIZE_Y)     SETTING(20, RESULT_X)  SETTING(21, RESULT_Y)
SETTING(22, KERNEL_X)   SETTING(23, KERNEL_Y)   SETTING(24, STRIDE_X)  SETTING(25, STRIDE_Y)
SETTING(26, DILATION_X) SETTING(27, DILATION_Y) SETTING(28, PADDING_X) SETTING(29, PADDING_Y)

const uint POSITIONS = RESULT_X * RESULT_Y, OUTSIDE = 0xffffffffu;

// Coordinates are unsigned, so one comparison also rules out those that would be negative.
uvec2 reach_of(uint tap) {
  uvec2 in_kernel = uvec2(tap % KERNEL_X, tap / KERNEL_X % KERNEL_Y);
  return in_kernel * uvec2(DILATION_X, DILATION_Y) - uvec2(PADDING_X, PADDING_Y);
}

// The element of the images that a tap reads at a position of the window.
uint pixel_of_patch(uint position, uint tap, uint image) {
  uvec2 at = uvec2(position % RESULT_X, position / RESULT_X) * uvec2(STRIDE_X, STRIDE_Y);
  at += reach_of(tap);
  uint plane = image * CHANNELS + tap / (KERNEL_X * KERNEL_Y);
  return at.x < SIZE_X && at.y < SIZE_Y ? (plane * SIZE_Y + at.y) * SIZE_X + at.x : OUTSIDE;
}
