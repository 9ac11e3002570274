//! Checks that each top-level module imports only from the groups above its own in `src/lib.rs`.

use crate::support::get_repository_root;
use std::collections::{BTreeMap, BTreeSet};
use syn::{UseTree, visit::Visit};

/// The top-level modules that a file names after `crate::`, outside its unit tests.
#[derive(Default)]
struct Imports(BTreeSet<String>);

impl Imports {
    fn add_first_segments(&mut self, tree: &UseTree) {
        match tree {
            UseTree::Path(syn::UsePath { ident, .. }) | UseTree::Name(syn::UseName { ident }) => {
                self.0.insert(ident.to_string());
            }
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_first_segments(item)),
            UseTree::Glob(_) | UseTree::Rename(_) => panic!("import top-level modules by their own name"),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_use_path(&mut self, path: &syn::UsePath) {
        if path.ident == "crate" {
            self.add_first_segments(&path.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments[0].ident == "crate" {
            self.0.extend(path.segments.get(1).map(|segment| segment.ident.to_string()));
        }
        syn::visit::visit_path(self, path);
    }
}

#[test]
fn a_module_imports_only_from_the_layers_above_it() {
    let source = get_repository_root().join("src");
    let library = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let layers = BTreeMap::from_iter(library.split("\n\n").enumerate().flat_map(|(layer, group)| {
        group.lines().filter_map(move |line| Some((line.strip_prefix("pub mod ")?.strip_suffix(';')?, layer)))
    }));
    assert_eq!(layers.len() + 2, source.read_dir().unwrap().count(), "all but lib.rs and main.rs are modules");
    let mut violations = Vec::new();
    for (module, layer) in &layers {
        let paths = walkdir::WalkDir::new(source.join(module)).into_iter().map(|entry| entry.unwrap().into_path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
            let mut imports = Imports::default();
            imports.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
            let upward = imports.0.iter().filter(|import| import != module && layers[import.as_str()] >= *layer);
            violations.extend(upward.map(|import| format!("{} imports {import}", path.display())));
        }
    }
    assert_eq!(violations, [""; 0]);
}
