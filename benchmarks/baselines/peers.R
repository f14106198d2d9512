# Rscript peers.R PACKAGE INPUT OUTPUT SEED PEER. Both files hold doubles. A timed peer's output
# starts with its seconds.
arguments <- commandArgs(trailingOnly = TRUE)
input <- readBin(arguments[2], "double", file.size(arguments[2]) / 8)
now <- function() proc.time()[["elapsed"]]

jags <- function() {
  rows <- input[1]; splits <- input[2]; warmup <- input[3]; draws <- input[4]
  parts <- split(input[-(1:4)], rep(1:3, c(splits, rows, rows * (splits + 1))))
  text <- "model {
    for (j in 1:S) { Y[j] ~ dbeta(alpha[j], alpha[j]) }
    for (r in 1:R) {
      for (k in 1:(S + 1)) { f[r, S + k] <- L[r, k] }
      for (j in 1:S) { f[r, j] <- Y[j] * f[r, 2 * j] + (1 - Y[j]) * f[r, 2 * j + 1] }
      all[r] ~ dbin(f[r, 1], w[r])
    }
  }"
  data <- list(S = splits, R = rows, alpha = parts[[1]], w = parts[[2]], all = parts[[2]],
               L = matrix(parts[[3]], rows, byrow = TRUE))
  seed <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = as.integer(arguments[4]))
  model <- rjags::jags.model(textConnection(text), data, seed, n.adapt = 0, quiet = TRUE)
  start <- now()
  rjags::adapt(model, warmup, end.adaptation = TRUE, progress.bar = "none")
  warm <- now()
  samples <- rjags::jags.samples(model, "Y", draws, progress.bar = "none")$Y
  c(warm - start, now() - warm, as.vector(samples))
}

normal_means <- function(fit) {
  table <- matrix(input, ncol = 2)
  fit(table[1:20, 1], table[1:20, 2])
  start <- now()
  means <- fit(table[, 1], table[, 2])
  c(now() - start, means)
}

npmle <- function(x, s) {
  grid <- seq(min(x), max(x), length.out = 256)
  likelihood <- dnorm(outer(x, grid, "-") / s)
  weights <- mixsqp::mixsqp(likelihood, control = list(verbose = FALSE))$x
  as.vector(likelihood %*% (weights * grid) / likelihood %*% weights)
}

meta_analyses <- function() {
  tables <- array(input[-1], c(input[1], 2, (length(input) - 1) / input[1] / 2))
  as.vector(apply(tables, 3, function(table) {
    steps <- list(stepadj = 0.5, maxiter = 10000)
    found <- predict(metafor::rma(table[, 1], sei = table[, 2], level = 90, control = steps))
    c(found$ci.lb, found$ci.ub, found$pi.lb, found$pi.ub)
  }))
}

# The p-values of moderated t-tests. With a fourth column, the prior variance follows it.
limma <- function(columns) {
  table <- matrix(input, ncol = columns)
  found <- limma::squeezeVar(table[, 2]^2, table[, 3], if (columns > 3) table[, 4])
  freedom <- pmin(table[, 3] + found$df.prior, sum(table[, 3]))
  2 * pt(-abs(table[, 1]) / sqrt(found$var.post), freedom)
}

ihw <- function() {
  table <- matrix(input[-1], ncol = 2)
  IHW::adj_pvalues(IHW::ihw(table[, 1], table[, 2], input[1]))
}

# The mean under one step at a one-sided 2.5%, or NA where the fit fails.
selection_models <- function() {
  tables <- array(input[-1], c(input[1], 2, (length(input) - 1) / input[1] / 2))
  apply(tables, 3, function(table) tryCatch({
    plain <- metafor::rma(table[, 1], sei = table[, 2], method = "ML")
    metafor::selmodel(plain, "stepfun", steps = 0.025)$beta[1]
  }, error = function(e) NA_real_))
}

# The workflow of mashr's own guide, with canonical and data-driven covariances.
mash <- function() {
  both <- array(input[-1], c((length(input) - 1) / input[1] / 2, input[1], 2))
  start <- now()
  data <- mashr::mash_set_data(both[, , 1], both[, , 2])
  strong <- mashr::get_significant_results(mashr::mash_1by1(data), 0.05)
  learned <- mashr::cov_ed(data, mashr::cov_pca(data, min(5, input[1]), strong), strong)
  means <- ashr::get_pm(mashr::mash(data, c(mashr::cov_canonical(data), learned), verbose = FALSE))
  c(now() - start, means)
}

invisible(loadNamespace(arguments[1]))
writeBin(switch(arguments[5],
  rjags = jags(),
  ashr = normal_means(function(x, s) ashr::get_pm(ashr::ash(x, s))),
  ashci = normal_means(function(x, s) as.vector(ashr::ashci(ashr::ash(x, s), 0.9, trace = FALSE))),
  limma = limma(3),
  limma_trend = limma(4),
  IHW = ihw(),
  selmodel = selection_models(),
  mashr = mash(),
  metafor = meta_analyses(),
  mixsqp = normal_means(npmle)
), arguments[3])
