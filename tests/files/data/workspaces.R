# Writes R files whose objects need their names, or must be skipped. X is as in objects.R.
X <- outer(1:5, 1:4 / 10, "+")
nm <- c(900, 902, 905, 910)
dimnames(X) <- list(letters[1:5], nm)
y <- setNames(1:5 + 0.5, letters[1:5])

make_adder <- compiler::cmpfun(function(a, ...) function(b) a + b)
adder <- make_adder(1)
from_base <- base::paste
bytes <- as.raw(1:5)
formula <- y ~ x
counts <- table(c(1, 1, 2), c(1, 2, 2))
save(make_adder, adder, from_base, bytes, formula, counts, X, y, file = "non_data.rda")

kind <- c(e = "x", d = "y", c = "y", b = "y", a = "y")
partial <- rev(y)[1:4]
extended <- c(z = 0, rev(y))
frame <- data.frame(countdown = 5:1, constant = 1, row.names = letters[5:1])
save(X, kind, partial, extended, frame, file = "named_vectors.rda")

saveRDS(data.frame(unname(X), y = unname(y))[c(1, 3, 4), ], "row_subset.rds")
