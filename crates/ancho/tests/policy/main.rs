//! Policy files, profiles and `ancho check`, as a user sees them.

mod check;
mod cwd;
mod files;
mod generated;
mod git;
mod git_config;
mod git_new;
mod git_planting;
mod git_settings;
mod git_work;
mod home;
mod kept;
mod own_files;
mod private_files;
mod profiles;
mod refusals;
mod settings;
mod stored;
