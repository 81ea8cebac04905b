# Writes survival.json. Run it in this folder, with the packages survival, flexsurv and jsonlite.
library(survival)
library(flexsurv)
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")))
lung <- transform(read("lung"), w = 0.5 + seq_along(time) %% 7 / 4, dose = age / 50)
heart <- read("heart")
channing <- read("channing")
gbsg <- read("gbsg")
tight <- coxph.control(eps = 1e-11)

fitted <- function(fit, terms = names(coef(fit))) list(
  loglik = tail(fit$loglik, 1), coef = I(unname(coef(fit)[terms])),
  se = I(unname(sqrt(diag(vcov(fit)))[terms]))
)
flexible <- function(fit, terms) list(
  loglik = fit$loglik, coef = I(unname(fit$res.t[terms, "est"])), se = I(unname(fit$res.t[terms, "se"]))
)
curves <- function(curve, times, until) {
  at <- summary(curve, times = times)
  table <- rbind(summary(curve, rmean = until)$table)
  list(
    survival = at$surv, se = at$std.err, low = at$lower, high = at$upper, cumhaz = at$cumhaz,
    median = unname(table[, c("median", "0.95LCL", "0.95UCL")]), rmst = I(unname(table[, "rmean"])),
    rmst_se = I(unname(table[, "se(rmean)"]))
  )
}
cox <- function(formula, data, ties = "efron") coxph(formula, data, ties = ties, control = tight, model = TRUE)
loglog <- function(...) survfit(..., conf.type = "log-log")

by_sex <- cox(Surv(time, event) ~ age + ecog + strata(sex), lung)
rows <- cox(Surv(start, stop, event) ~ age + surgery + transplant, heart)
kaplan_meier <- loglog(Surv(time, event) ~ sex, lung)
precise <- list(reltol = 1e-15)
causes <- transform(read("mgus2_causes"), state = factor(status, c("censored", "death", "progression")), entry = 12 * age)
causes$id <- seq_len(nrow(causes))
incidence <- function(curve, times) {
  at <- summary(curve, times = times)
  list(risk = matrix(at$pstate, ncol = 3)[, 2:3], risk_se = if (length(at$std.err)) at$std.err[, 2:3])
}
by_cause <- function(fit, times) c(
  fitted(fit), incidence(survfit(fit, data.frame(sex = c("female", "male"), mspike = c(0.5, 2))), times)
)
checked <- function(fit) list(
  zph = unname(cox.zph(fit)$table[, 1:2]), martingale = head(unname(resid(fit)), 12),
  deviance = head(unname(resid(fit, "deviance")), 12), score = head(unname(resid(fit, "score")), 12),
  dfbeta = head(unname(resid(fit, "dfbeta")), 12), dfbetas = head(unname(resid(fit, "dfbetas")), 12),
  schoenfeld = head(unname(resid(fit, "schoenfeld")), 12), scaled = head(unname(resid(fit, "scaledsch")), 12)
)
answers <- list(
  cox_strata = fitted(by_sex),
  cox_breslow = fitted(cox(Surv(time, event) ~ age + sex, lung, "breslow")),
  cox_offset = fitted(cox(Surv(time, event) ~ sex + offset(log(dose)), lung)),
  cox_entry = fitted(cox(Surv(entry, time, event) ~ sex, channing)),
  cox_sampling_weights = fitted(coxph(Surv(time, event) ~ age + sex, lung, weights = w, robust = TRUE, control = tight)),
  cox_rows_strata_robust = fitted(coxph(Surv(start, stop, event) ~ age + transplant + strata(surgery), heart, cluster = id, control = tight)),
  weibull_strata = fitted(survreg(Surv(time, event) ~ age + sex + strata(sex), lung), c("age", "sexmale")),
  weibull_offset = fitted(survreg(Surv(time, event) ~ sex + offset(log(dose)), lung), "sexmale"),
  weibull_sampling_weights = fitted(survreg(Surv(time, event) ~ age + sex, lung, weights = w, robust = TRUE), c("age", "sexmale")),
  lognormal_sigma = flexible(flexsurvreg(Surv(time, event) ~ sex + ecog, anc = list(sdlog = ~sex), data = lung, dist = "lnorm", control = precise), c("sexmale", "ecog")),
  weibull_ph_shape = flexible(flexsurvreg(Surv(time / 365, event) ~ ecog, anc = list(shape = ~sex), data = lung, dist = "weibullPH", control = precise), "ecog"),
  spline_time_varying = flexible(flexsurvspline(Surv(time / 365, event) ~ hormon, anc = list(gamma1 = ~hormon), data = gbsg, k = 1, control = precise), "hormonyes"),
  cox_curves = curves(loglog(by_sex, data.frame(age = c(50, 75), ecog = c(0, 2), sex = c("female", "male"))), c(100, 365, 700), 600),
  cox_rows_curve = curves(loglog(rows, data.frame(age = 5, surgery = "no", transplant = "yes")), c(30, 365), 500),
  cox_baseline = head(basehaz(rows, centered = FALSE), 6),
  kaplan_meier = curves(kaplan_meier, c(100, 365, 700), 600),
  nelson_aalen_se = summary(kaplan_meier, times = c(100, 365, 700))$std.chaz,
  logrank = survdiff(Surv(time, event) ~ ecog, lung)$chisq,
  logrank_strata = survdiff(Surv(time, event) ~ ecog + strata(sex), lung)$chisq,
  logrank_entry = coxph(Surv(entry, time, event) ~ sex, channing[seq(1, 458, by = 3), ], ties = "exact")$score,
  aalen_johansen = incidence(survfit(Surv(months, state) ~ sex, causes), c(12, 120, 300)),
  aalen_johansen_entry = incidence(survfit(Surv(entry, entry + months, state) ~ 1, causes, id = id), c(720, 900, 1080)),
  causes_cox = by_cause(coxph(Surv(months, state) ~ sex + mspike, causes, id = id, ties = "breslow", robust = FALSE, control = tight), c(12, 120, 300)),
  causes_cox_entry = by_cause(coxph(Surv(entry, entry + months, state) ~ sex + mspike, causes, id = id, ties = "breslow", robust = FALSE, control = tight), c(720, 900, 1080)),
  checks_factor = checked(cox(Surv(time, event) ~ karno + celltype, read("veteran"))),
  checks_strata = checked(by_sex),
  checks_breslow = checked(cox(Surv(time, event) ~ age + sex, lung, "breslow")),
  checks_rows = checked(rows),
  weibull_dfbeta = head(unname(resid(survreg(Surv(time, event) ~ age + sex, lung), "dfbeta")[, 1:3]), 12)
)
writeLines(jsonlite::toJSON(answers, digits = 10, auto_unbox = TRUE, na = "null", pretty = TRUE, dataframe = "columns"), "survival.json")
