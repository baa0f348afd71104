"""Lower bounds on logarithms of factorials, with 200 bits."""

import gmpy2
from gmpy2 import mpfr, mpz

import swimpool

context = gmpy2.get_context()
context.precision = 200
context.round = gmpy2.RoundDown

THIRD = mpfr(1) / 3


def bound(n):
    return gmpy2.log(gmpy2.fac(n)) * THIRD, gmpy2.next_prime(mpz(10) ** n)


with swimpool.Pool() as pool:
    for logarithm, prime in pool.map(bound, range(5, 35, 5)):
        print(logarithm, prime)
