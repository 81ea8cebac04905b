# Time one R package on a CSV file and print the measurement as JSON, like measure.py.
# usage: Rscript measure.R PACKAGE DATA_FILE FAMILY [THETA]
arguments <- commandArgs(trailingOnly = TRUE)
package_name <- arguments[1]
data <- read.csv(arguments[2])
suppressMessages(library(package_name, character.only = TRUE))
covariate_names <- grep("^x", names(data), value = TRUE)

if (package_name == "copula") {
  uniforms <- as.matrix(data)
  family <- archmCopula(arguments[3], as.numeric(arguments[4]), dim = ncol(uniforms))
  timed_call <- function() sum(dCopula(uniforms, family, log = TRUE))
} else if (package_name == "mets" && identical(arguments[3], "fine_gray")) {
  formula <- reformulate(covariate_names, quote(Event(time, cause)))
  timed_call <- function() {
    unlist(lapply(1:2, function(cause) cifreg(formula, data, cause = cause, propodds = NULL)$coef))
  }
} else if (package_name == "survival" && arguments[3] == "concordance") {
  timed_call <- function() {
    fit <- concordancefit(Surv(data$time, data$event), data$x0, reverse = TRUE, timefix = FALSE)
    c(fit$concordance, sqrt(fit$var))
  }
} else if (package_name == "survival" && arguments[3] == "cox") {
  timed_call <- function() coef(coxph(reformulate(covariate_names, quote(Surv(time, event))), data))
} else if (package_name == "survival" && arguments[3] == "cox-log-time") {
  formula <- reformulate(append(covariate_names, "tt(x0)", 1), quote(Surv(time, event)))
  timed_call <- function() coef(coxph(formula, data, tt = function(x, t, ...) x * log(t)))
} else if (package_name == "survival") {
  timed_call <- function() {
    fit <- survreg(reformulate(covariate_names, quote(Surv(time, event))), data)
    -coef(fit)[covariate_names] / fit$scale
  }
} else if (package_name == "glmnet") {
  columns <- as.matrix(data[covariate_names])
  response <- cbind(time = data$time, status = data$event)
  penalties <- exp(seq(log(0.2), log(2e-4), length.out = 75))
  timed_call <- function() glmnet(columns, response, family = "cox", lambda = penalties)$beta[, 75]
} else if (package_name == "flexsurv") {
  formula <- reformulate(covariate_names, quote(Surv(time, event)))
  dist <- switch(arguments[3], exponential = "exp", lognormal = "lnorm", loglogistic = "llogis",
                 arguments[3])
  timed_call <- function() {
    if (dist == "spline") return(flexsurvspline(formula, data, k = 2)$loglik)
    flexsurvreg(formula, data = data, dist = dist)$loglik
  }
} else {
  timed_call <- function() {
    formula <- reformulate(c(covariate_names, "cluster(id)"), quote(survival::Surv(time, event)))
    marginal_fit <- phreg(formula, data)
    c(coef(marginal_fit), twostageMLE(marginal_fit, data, theta = 1)$theta)
  }
}

durations <- c()
while (length(durations) < 3 || sum(durations[-1]) < 2) {
  start <- Sys.time()
  answer <- timed_call()
  durations <- c(durations, as.numeric(Sys.time() - start, units = "secs"))
}
status_lines <- if (file.exists("/proc/self/status")) readLines("/proc/self/status") else "VmHWM: 0"
peak_kilobytes <- as.numeric(gsub("\\D", "", grep("^VmHWM", status_lines, value = TRUE)))
cat(sprintf('{"answer": [%s], "first": %g, "warm": %g, "megabytes": %g}\n',
            paste(sprintf("%.17g", answer), collapse = ", "),
            durations[1], min(durations[-1]), peak_kilobytes / 1024))
