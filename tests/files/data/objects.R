# Writes the R files beside it. Curve i has the value i + j / 10 at its point j.
X <- outer(1:5, 1:4 / 10, "+")
nm <- c(900, 902, 905, 910)
octane <- c(85.5, 88, 87.25, NA, 86)
labelled <- structure(X, dimnames = list(letters[1:5], paste(nm, "nm")))

gasoline <- data.frame(octane, kind = factor(c("x", "y", NA, "x", "y")), row.names = letters[1:5])
gasoline$NIR <- I(labelled)
save(gasoline, file = "matrix_column.rda", compress = "xz")

wavelength <- nm
UV <- X[, 1:3] * 2
save(X, UV, octane, wavelength, file = "workspace.RData")

saveRDS(data.frame(id = letters[1:5], structure(X, dimnames = list(NULL, nm)), octane), "frame.rds")
saveRDS(t(labelled), "columns.rds", compress = "bzip2")

fdata <- structure(list(data = X, argvals = nm, rangeval = range(nm)), class = "fdata")
study <- list(spectra = fdata, y = data.frame(octane, water = 5:1, ash = 1:5))
save(study, file = "nested.rda")

saveRDS(
  data.frame(id = rep(letters[1:5], 4), day = as.Date("2021-03-01") + rep(nm - 900, each = 5),
             v = c(X), octane),
  "long.rds"
)

saveRDS(1:2e9, "sequence.rds")  # a few bytes, which stand for gigabytes
