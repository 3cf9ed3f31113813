// Arithmetic on integers, as in cpu/kernels/integers.h.
const int MISSING = int(0x80000000u);

float to_real(int a) { return a == MISSING ? NAN : float(a); }
int to_integer(float a) { return magnitude_bits(a) < floatBitsToUint(2147483648.0) ? int(a) : MISSING; }

int integer_sum(int a, int b) {
  int sum = a + b;
  return a == MISSING || b == MISSING || ((a ^ sum) & (b ^ sum)) < 0 ? MISSING : sum;
}

int integer_product(int a, int b) {
  int high, low;
  imulExtended(a, b, high, low);
  return a == MISSING || b == MISSING || high != low >> 31 ? MISSING : low;
}

int integer_quotient(int a, int b) {
  if (a == MISSING || b == MISSING || b == 0) return MISSING;
  int quotient = a / b;
  return quotient - int(quotient * b != a && (a ^ b) < 0);
}

int integer_remainder(int a, int b) {
  int quotient = integer_quotient(a, b);
  return quotient == MISSING ? MISSING : a - quotient * b;
}
