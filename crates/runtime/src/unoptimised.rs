//! What a build says when cargo has not optimised the kernels, and so they are not used.

/// The kernels' part is this workspace's own profile. The other crates matter less, but they trace
/// every op, convert weights and unpack the plugin.
const PROFILE: &str = "\
[profile.dev.package.\"*\"]
opt-level = 3

[profile.dev.package.traxel-kernels]
opt-level = 3
debug-assertions = false
overflow-checks = false";

/// The note that this build is slow, with the lines of Cargo profile that cure it. `None` if the
/// kernels are optimised.
pub fn slow_build_note() -> Option<String> {
    (!traxel_kernels::OPTIMIZED).then(|| note(cfg!(debug_assertions)))
}

fn note(is_debug_build: bool) -> String {
    let (advice, profile) = if is_debug_build {
        ("build with `--release`, or add", PROFILE.to_owned())
    } else {
        ("add", PROFILE.replace("profile.dev", "profile.release"))
    };
    format!(
        "note: this build of traxel is slow, because its CPU kernels are not optimised\n  help: \
         {advice} these lines to your workspace's Cargo.toml:\n\n{profile}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The settings under `[profile.dev.package.traxel-kernels]`.
    fn kernel_settings(text: &str) -> Vec<&str> {
        let (_, rest) = text
            .split_once("[profile.dev.package.traxel-kernels]\n")
            .unwrap();
        rest.lines().take_while(|line| !line.is_empty()).collect()
    }

    #[test]
    fn the_lines_are_those_that_optimise_the_kernels_here() {
        assert_eq!(slow_build_note(), None);
        let manifest = std::fs::read_to_string("../../Cargo.toml").unwrap();
        let mut ours = kernel_settings(&manifest);
        ours.retain(|line| !line.starts_with("incremental"));
        assert_eq!(kernel_settings(&note(true)), ours);
    }

    #[test]
    fn a_release_build_is_given_its_own_profile() {
        let note = note(false);
        assert!(
            note.contains("[profile.release.package.traxel-kernels]\nopt-level = 3"),
            "{note}"
        );
        assert!(
            !note.contains("--release") && !note.contains("profile.dev"),
            "{note}"
        );
    }
}
