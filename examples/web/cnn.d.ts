// What gradc_add_web_module() writes beside the module, for an editor before the first build.
export default function createModule(): Promise<import("./gradc.js").Module>;
