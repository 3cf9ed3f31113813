// Philox4x32-10, as in cpu/kernels/random.h.
float uniform_number(uvec2 key, const uint position, const uint stream, const uint word) {
  uvec4 words = uvec4(position, 0, stream, 0);
  [[unroll]] for (int round = 0; round < 10; round++) {
    uvec2 high, low;
    umulExtended(uvec2(0xd2511f53u, 0xcd9e8d57u), words.xz, high, low);
    words = uvec4(high.y ^ words.y ^ key.x, low.y, high.x ^ words.w ^ key.y, low.x);
    key += uvec2(0x9e3779b9u, 0xbb67ae85u);
  }
  return (float((word == 0 ? words.x : words.y) >> 9) + 0.5) * (1.0 / 8388608.0);
}
