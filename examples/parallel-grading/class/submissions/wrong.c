#include <stdio.h>
int main(void) { unsigned a, b; return scanf("%u %u", &a, &b) != 2 || printf("%u\n", a + b) < 0; }
