//! The same request goes through nsmux, which holds only Roles, and to the API server as an
//! administrator, cut down to the set. The replies must agree; objects byte for byte.

/// Runs each `async fn(Scene)` as two tests: on a built-in kind, and on a custom one.
macro_rules! on_both_kinds {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::differential::scene::Scene;

            #[tokio::test]
            async fn built_in() {
                super::$test(Scene::built_in().await).await;
            }

            #[tokio::test]
            async fn custom() {
                super::$test(Scene::custom().await).await;
            }
        }
    )+};
}

mod content;
mod forms;
mod scene;

mod initial_events;
mod kinds;
mod kubectl;
mod lists;
mod paging;
mod refusals;
mod shared;
mod transports;
mod watches;
