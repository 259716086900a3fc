//! Policy files, profiles and `ancho check`, as a user sees them.

mod check;
mod files;
mod generated;
mod git;
mod git_settings;
mod home;
mod profiles;
mod refusals;
